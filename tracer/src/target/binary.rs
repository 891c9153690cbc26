//! An ELF file that a traced process has mapped.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use memmap2::Mmap;
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{LittleEndian, Object, ObjectSymbol, elf};

/// A defined symbol. Its address is the one in the file, before the load bias is added.
#[derive(Clone, Copy, Debug)]
pub struct Symbol<'a> {
    pub name: &'a str,
    pub address: u64,
    pub size: u64,
    pub is_function: bool,
}

#[derive(Debug)]
struct Segment {
    addresses: Range<u64>,
    file_offset: u64,
    file_size: u64,
    is_writable: bool,
}

#[derive(Debug)]
pub struct Binary {
    file: File,
    bytes: Mmap,
    segments: Vec<Segment>,
}

impl Binary {
    pub fn open(file: File) -> io::Result<Self> {
        // SAFETY: the mapping is only parsed as untrusted bytes, so a concurrent write yields wrong
        // symbols at worst.
        let bytes = unsafe { Mmap::map(&file) }?;
        let elf = ElfFile64::<LittleEndian>::parse(&*bytes).map_err(io::Error::other)?;
        let segments = elf
            .elf_program_headers()
            .iter()
            .filter(|header| header.p_type(LittleEndian) == elf::PT_LOAD)
            .map(|header| {
                let start = header.p_vaddr(LittleEndian);
                Segment {
                    addresses: start..start.saturating_add(header.p_memsz(LittleEndian)),
                    file_offset: header.p_offset(LittleEndian),
                    file_size: header.p_filesz(LittleEndian),
                    is_writable: header.p_flags(LittleEndian) & elf::PF_W != 0,
                }
            })
            .collect();
        Ok(Self { file, bytes, segments })
    }

    /// A path that names this very file, even if it was deleted or lies in another mount namespace.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.file.as_raw_fd()).into()
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn elf(&self) -> Option<ElfFile64<'_, LittleEndian>> {
        ElfFile64::parse(self.bytes()).ok()
    }

    /// The addresses that its segments span, zero-filled data included.
    pub fn extent(&self) -> Range<u64> {
        let start = self.segments.iter().map(|segment| segment.addresses.start).min();
        let end = self.segments.iter().map(|segment| segment.addresses.end).max();
        start.unwrap_or(0)..end.unwrap_or(0)
    }

    pub fn is_writable(&self, address: u64) -> bool {
        self.segments.iter().any(|segment| segment.is_writable && segment.addresses.contains(&address))
    }

    /// Where in the file the byte at `address` is stored.
    pub fn file_offset(&self, address: u64) -> Option<u64> {
        self.segments.iter().find_map(|segment| {
            let within = address.checked_sub(segment.addresses.start).filter(|at| *at < segment.file_size)?;
            segment.file_offset.checked_add(within)
        })
    }

    /// The address at which the page at `file_offset` is loaded as code.
    pub(super) fn address_of_page(&self, file_offset: u64) -> Option<u64> {
        self.segments.iter().rev().find_map(|segment| {
            let stored = segment.file_offset & !0xfff..segment.file_offset.saturating_add(segment.file_size);
            stored
                .contains(&file_offset)
                .then(|| segment.addresses.start.wrapping_add(file_offset).wrapping_sub(segment.file_offset))
        })
    }

    /// Calls `visit` with each exported symbol, and then with each one in the full table if there is one.
    pub fn each_symbol<'a>(&'a self, mut visit: impl FnMut(Symbol<'a>)) {
        let Some(elf) = self.elf() else { return };
        elf.dynamic_symbols().chain(elf.symbols()).filter_map(|symbol| defined(&symbol)).for_each(&mut visit);
    }

    /// Finds an exported symbol by a scan of the dynamic table.
    pub fn export(&self, name: &str) -> Option<Symbol<'_>> {
        self.elf()?.dynamic_symbols().filter_map(|symbol| defined(&symbol)).find(|symbol| symbol.name == name)
    }
}

fn defined<'a>(symbol: &impl ObjectSymbol<'a>) -> Option<Symbol<'a>> {
    let is_function = symbol.kind() == object::SymbolKind::Text;
    (symbol.is_definition() && (is_function || symbol.kind() == object::SymbolKind::Data)).then_some(Symbol {
        name: symbol.name().ok()?,
        address: symbol.address(),
        size: symbol.size(),
        is_function,
    })
}
