//! A text buffer that escapes whatever is written to it, so that no caller can forget to.

use anstyle::Style;

use crate::printable;

pub(super) struct Page {
    text: String,
    colour: bool,
    indent: usize,
}

impl Page {
    pub fn new(colour: bool) -> Page {
        Page { text: String::new(), colour, indent: 6 }
    }

    /// Lines that are already escaped and styled.
    pub fn verbatim(&mut self, lines: &str) {
        self.text += lines;
        self.text.push('\n');
    }

    pub fn styled(&mut self, style: Style, line: &str) {
        let style = if self.colour { style } else { Style::new() };
        self.verbatim(&format!("{style}{}{style:#}", printable(line)));
    }

    /// Opens a section, after an empty line.
    pub fn heading(&mut self, title: &str) {
        self.verbatim("");
        self.styled(Style::new().bold(), &format!("  {title}"));
    }

    /// A line within a section.
    pub fn item(&mut self, line: &str) {
        self.styled(Style::new(), &format!("{:1$}{line}", "", self.indent));
    }

    /// A line within a section that the eye should skip.
    pub fn aside(&mut self, line: &str) {
        self.styled(Style::new().dimmed(), &format!("{:1$}{line}", "", self.indent));
    }

    /// Indents the items that `write` adds.
    pub fn nested(&mut self, write: impl FnOnce(&mut Page)) {
        self.indent += 4;
        write(self);
        self.indent -= 4;
    }

    pub fn finish(self) -> String {
        self.text
    }
}
