//! Reads what `programs/watch.c` writes.

use std::fs;
use std::path::Path;

use bytes::{Buf, Bytes};
use racewit_format::Addr;
use racewit_symbols::{AddressSpace, Memory, Registers};

use crate::program::{Program, module};

pub struct Snapshot {
    pub expected: String,
    pub address: Addr,
    pub size: u64,
    pub registers: Registers,
    /// The start, file offset and path of each executable mapping.
    code: Vec<(Addr, u64, String)>,
    data: Vec<(Addr, Bytes)>,
}

impl Snapshot {
    /// Runs the program, and gives its address space and its snapshots in order.
    pub fn take_all(program: &Program) -> (AddressSpace, Vec<Snapshot>) {
        program.run("LD_BIND_NOW=1 timeout 20 ./program");
        let files = (0..).map_while(|number| fs::read(program.file(&format!("{number:02}.snapshot"))).ok());
        let snapshots: Vec<_> = files.map(|bytes| Snapshot::parse(bytes.into())).collect();
        let mut space = AddressSpace::default();
        for (at, offset, path) in &snapshots[0].code {
            space.add(module(Path::new(path)).unwrap(), *at, *offset).unwrap();
        }
        (space, snapshots)
    }

    fn parse(mut bytes: Bytes) -> Snapshot {
        let title = bytes.split_to(bytes.iter().position(|&byte| byte == b'\n').unwrap() + 1);
        let title: Vec<_> = str::from_utf8(&title).unwrap().trim_end().split('\t').collect();
        let general = std::array::from_fn(|_| bytes.get_u64_le());
        let registers = Registers { general, pc: Addr(bytes.get_u64_le()), fs_base: 0 };
        let length = bytes.get_u64_le() as usize;
        let maps = bytes.split_to(length);
        let (mut code, mut data) = (Vec::new(), Vec::new());
        for line in str::from_utf8(&maps).unwrap().lines() {
            let fields: Vec<_> = line.split_whitespace().collect();
            let hex = |text| u64::from_str_radix(text, 16).unwrap();
            let (start, end) = fields[0].split_once('-').map(|(start, end)| (hex(start), hex(end))).unwrap();
            if fields[1].contains('w') {
                data.push((Addr(start), bytes.split_to((end - start) as usize)));
            } else if let Some(path) =
                fields.get(5).filter(|path| path.starts_with('/') && fields[1].contains('x'))
            {
                code.push((Addr(start), hex(fields[2]), path.to_string()));
            }
        }
        let (address, size) = (Addr(title[1].parse().unwrap()), title[2].parse().unwrap());
        Snapshot { expected: title[0].to_owned(), address, size, registers, code, data }
    }
}

impl Memory for Snapshot {
    fn read(&self, address: Addr, into: &mut [u8]) -> bool {
        let found = self
            .data
            .iter()
            .find_map(|(start, bytes)| bytes.get((address - *start) as usize..)?.get(..into.len()));
        found.map(|bytes| into.copy_from_slice(bytes)).is_some()
    }
}
