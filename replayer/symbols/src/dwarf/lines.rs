//! Line tables.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use gimli::{ColumnType, UnitRef};
use path_clean::PathClean;
use rangemap::RangeMap;

use super::Unit;
use super::unit::to_path;

/// A place in the source. A line or column of 0 is unknown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position {
    pub file: Rc<Path>,
    pub line: u32,
    pub column: u32,
}

pub(super) struct LineTable {
    files: Vec<Rc<Path>>,
    rows: Vec<Row>,
    /// The rows of each contiguous run of code.
    sequences: RangeMap<u64, Range<usize>>,
}

struct Row {
    address: u64,
    file: u32,
    line: u32,
    column: u32,
    is_statement: bool,
}

impl LineTable {
    fn position(&self, row: &Row) -> Option<Position> {
        Some(Position {
            file: self.files.get(row.file as usize)?.clone(),
            line: row.line,
            column: row.column,
        })
    }

    fn read(unit: &Unit) -> LineTable {
        let files = file_paths(unit.raw()).into_iter().map(Rc::from).collect();
        let mut table = LineTable { files, rows: Vec::new(), sequences: RangeMap::new() };
        let Some(mut program) = unit.raw().line_program.clone().map(|program| program.rows()) else {
            return table;
        };
        let mut first = 0;
        while let Ok(Some((_, row))) = program.next_row() {
            if row.end_sequence() {
                let begin = table.rows.get(first).map_or(0, |row| row.address);
                match super::live(gimli::Range { begin, end: row.address() }) {
                    Some(code) => table.sequences.insert(code, first..table.rows.len()),
                    None => table.rows.truncate(first),
                }
                first = table.rows.len();
                continue;
            }
            table.rows.push(Row {
                address: row.address(),
                file: row.file_index() as u32,
                line: row.line().map_or(0, |line| line.get() as u32),
                column: match row.column() {
                    ColumnType::LeftEdge => 0,
                    ColumnType::Column(column) => column.get() as u32,
                },
                is_statement: row.is_stmt(),
            });
        }
        table
    }
}

impl Unit {
    fn lines(&self) -> &LineTable {
        self.parsed.lines.get_or_init(|| LineTable::read(self))
    }

    /// The files that the line table names, by index.
    pub fn files(&self) -> &[Rc<Path>] {
        &self.lines().files
    }

    /// Returns the MD5 that the line table gives for the file at `path`.
    pub fn find_checksum(&self, path: &Path) -> Option<[u8; 16]> {
        let raw = self.raw();
        let header = raw
            .line_program
            .as_ref()
            .map(|program| program.header())
            .filter(|header| header.file_has_md5())?;
        let indices = (0..).zip(self.files()).filter(|(_, file)| ***file == *path);
        indices
            .filter_map(|(index, _)| Some(*header.file(index)?.md5()))
            .find(|checksum| *checksum != [0; 16])
    }

    /// Returns the distinct lines and columns of the rows for the file at `path`, in order, without line 0.
    pub fn list_positions(&self, path: &Path) -> Vec<(u32, u32)> {
        let table = self.lines();
        let matches: Vec<bool> = table.files.iter().map(|file| **file == *path).collect();
        if !matches.contains(&true) {
            return Vec::new();
        }
        let rows =
            table.rows.iter().filter(|row| row.line != 0 && matches.get(row.file as usize) == Some(&true));
        let mut positions: Vec<_> = rows.map(|row| (row.line, row.column)).collect();
        positions.sort_unstable();
        positions.dedup();
        positions
    }

    /// The address and line of each row of `file` within this code, and whether a statement starts there.
    pub fn rows_within(&self, code: Range<u64>, file: &Path) -> impl Iterator<Item = (u64, u32, bool)> {
        let table = self.lines();
        let rows = &table.rows[table.sequences.get(&code.start).cloned().unwrap_or_default()];
        let from = rows[rows.partition_point(|row| row.address < code.start)..].iter();
        from.take_while(move |row| row.address < code.end)
            .filter(move |row| table.files.get(row.file as usize).is_some_and(|of| **of == *file))
            .map(|row| (row.address, row.line, row.is_statement))
    }

    /// Each row's address and position, and whether a statement begins there.
    pub fn rows(&self) -> impl Iterator<Item = (u64, Position, bool)> {
        let table = self.lines();
        table.rows.iter().filter_map(|row| Some((row.address, table.position(row)?, row.is_statement)))
    }

    /// Where the instruction at `pc` comes from. Of several rows at one address, the last describes the
    /// instruction; the others mark statements that left no code there.
    pub fn position(&self, pc: u64) -> Option<Position> {
        let table = self.lines();
        let rows = &table.rows[table.sequences.get(&pc)?.clone()];
        let row = rows[..rows.partition_point(|row| row.address <= pc)].last()?;
        table.position(row)
    }
}

/// The files that a unit's line table names, by index.
pub fn file_paths<R: gimli::Reader>(unit: UnitRef<R>) -> Vec<PathBuf> {
    let Some(header) = unit.line_program.as_ref().map(|program| program.header()) else { return Vec::new() };
    let text = |value| unit.attr_string(value).map(|text| to_path(&text)).unwrap_or_default();
    let built_in = unit.comp_dir.as_ref().map(to_path).unwrap_or_default();
    // Before DWARF 5 the list starts at 1, and 0 stands for the unit's own file.
    let count = header.file_names().len() as u64 + u64::from(header.version() < 5);
    let path = |file: &gimli::FileEntry<R>| {
        let folder =
            file.directory(header).filter(|_| file.directory_index() != 0 || unit.comp_dir.is_none());
        built_in.join(folder.map(text).unwrap_or_default()).join(text(file.path_name())).clean()
    };
    (0..count).map(|index| header.file(index).map(path).unwrap_or_default()).collect()
}
