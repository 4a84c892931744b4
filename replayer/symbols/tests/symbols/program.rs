//! A test program, built in a folder of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;

use bytes::Bytes;
use iced_x86::{Decoder, DecoderOptions, Instruction};
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, SymbolKind};
use racewit_format::Addr;
use racewit_symbols::{AddressSpace, Files, Module, companions};
use tempfile::TempDir;

/// Serves only what `companions` asked for, as a trace does.
struct Stored(Vec<PathBuf>);

impl Files for Stored {
    fn read(&self, path: &Path) -> Option<Bytes> {
        self.0.iter().any(|stored| stored == path).then(|| fs::read(path).unwrap().into())
    }
}

pub fn module(path: &Path) -> Option<Rc<Module>> {
    let elf = fs::read(path).ok()?;
    let files = Rc::new(Stored(companions(path, &elf)));
    Module::parse(path, elf.into(), files).ok().map(Rc::new)
}

pub struct Program {
    folder: TempDir,
}

impl Program {
    /// Runs a shell script that leaves a file called `program`, in a copy of `tests/programs`.
    pub fn build(script: &str) -> Program {
        let program = Program { folder: TempDir::new().unwrap() };
        program.run(&format!("cp -r '{}'/tests/programs/* . && {script}", env!("CARGO_MANIFEST_DIR")));
        program
    }

    pub fn run(&self, script: &str) {
        let output = Command::new("sh").args(["-ec", script]).current_dir(&self.folder).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn bytes(&self) -> Vec<u8> {
        fs::read(self.file("program")).unwrap()
    }

    /// The program at the addresses it was linked for.
    pub fn load(&self) -> AddressSpace {
        let bytes = self.bytes();
        let file = object::File::parse(&*bytes).unwrap();
        let code = file.segments().find(|segment| segment.permissions().executable()).unwrap();
        let mut space = AddressSpace::default();
        let (at, offset) = (Addr(code.address()).align_down(4096), code.file_range().0 & !4095);
        assert_eq!(space.add(module(&self.file("program")).unwrap(), at, offset), Some(0));
        space
    }

    pub fn address_of(&self, symbol: &str) -> Addr {
        Addr(object::File::parse(&*self.bytes()).unwrap().symbol_by_name(symbol).unwrap().address())
    }

    /// The instructions of the functions whose symbols pass the test.
    pub fn instructions(&self, wanted: impl Fn(&str) -> bool) -> Vec<Instruction> {
        let bytes = self.bytes();
        let file = object::File::parse(&*bytes).unwrap();
        let text = file.section_by_name(".text").unwrap();
        (file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text && wanted(symbol.name().unwrap())))
            .filter_map(|symbol| {
                Some((symbol.address(), text.data_range(symbol.address(), symbol.size()).ok()??))
            })
            .flat_map(|(address, code)| Decoder::with_ip(64, code, address, DecoderOptions::NONE))
            .collect()
    }
}
