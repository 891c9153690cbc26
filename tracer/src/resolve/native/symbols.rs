//! Gives addresses their functions, source lines and variable names.

use std::cell::OnceCell;
use std::rc::{Rc, Weak};

use blazesym::helper::ElfResolver;
use blazesym::symbolize::{CodeInfo, FindSymOpts, Symbolize};
use rustc_hash::FxHashMap;

use crate::model::{Frame, Origin};
use crate::target::{Binary, Module, demangle, is_glibc};

/// No lock type is larger, so a variable of this size is the lock itself.
const LARGEST_LOCK: u64 = 64;

const OTHER_SYSTEM_LIBRARIES: [&str; 8] =
    ["ld-linux", "ld-2.", "ld-musl", "libc.musl", "libdl", "libstdc++", "libc++.so", "libgcc_s"];
/// Runtime code that is compiled into programs.
const SYSTEM_FUNCTIONS: [&str; 10] = [
    "std::",
    "core::",
    "alloc::",
    "<std::",
    "<core::",
    "<alloc::",
    "__gthread",
    "__gnu_cxx::",
    "__rust",
    "__libc_",
];
/// With debug information, inlined runtime functions have bare names, so their files tell.
const SYSTEM_SOURCES: [&str; 2] = ["/include/c++/", "/rustc/"];
const INTERPRETER_LIBRARIES: [&str; 4] = ["python", "libpython", "_ctypes.", "libffi"];

struct Variable {
    address: u64,
    size: u64,
    name: Box<str>,
}

/// What has been read of one binary. Each part is loaded when it is first needed.
struct Tables {
    /// Keeps the binary's address, which is the key of these tables, from being used again.
    binary: Weak<Binary>,
    functions: OnceCell<Option<ElfResolver>>,
    variables: OnceCell<Vec<Variable>>,
    frames: FxHashMap<u64, Vec<Frame>>,
}

#[derive(Default)]
pub struct Symbols {
    tables: FxHashMap<*const Binary, Tables>,
}

impl Symbols {
    fn tables(&mut self, module: &Module) -> &mut Tables {
        self.tables.entry(Rc::as_ptr(&module.binary)).or_insert_with(|| Tables {
            binary: Rc::downgrade(&module.binary),
            functions: OnceCell::new(),
            variables: OnceCell::new(),
            frames: FxHashMap::default(),
        })
    }

    /// Frees what belongs to binaries that no process maps any more.
    pub fn prune(&mut self) {
        self.tables.retain(|_, tables| tables.binary.strong_count() > 0);
    }

    /// The function at an address in memory, after those inlined into it there.
    pub fn frames(&mut self, module: &Module, address: u64) -> &[Frame] {
        let Tables { functions, frames, .. } = self.tables(module);
        let address = address.wrapping_sub(module.bias);
        frames.entry(address).or_insert_with(|| {
            let functions = functions.get_or_init(|| ElfResolver::open(module.binary.path()).ok());
            let found = functions.as_ref().and_then(|functions| {
                functions.find_sym(address, &FindSymOpts::CodeInfoAndInlined).ok()?.ok()
            });
            let Some(symbol) = found else {
                return vec![frame(module, format!("{}+{address:#x}", module.file_name()), None)];
            };
            let inlined = symbol.inlined.iter().rev().map(|call| (&*call.name, call.code_info.as_ref()));
            let all = inlined.chain([(symbol.name, symbol.code_info.as_deref())]);
            all.map(|(name, source)| frame(module, demangle(name), source)).collect()
        })
    }

    /// The name of the variable that holds the lock at an address in memory.
    pub fn lock_name(&mut self, module: &Module, address: u64) -> Option<String> {
        let variables = self.tables(module).variables.get_or_init(|| {
            let mut variables = Vec::new();
            module.binary.each_symbol(|symbol| {
                if !symbol.is_function && symbol.size > 0 && module.binary.is_writable(symbol.address) {
                    variables.push(Variable {
                        address: symbol.address,
                        size: symbol.size,
                        name: symbol.name.into(),
                    });
                }
            });
            variables.sort_by_key(|variable| variable.address);
            variables
        });
        let address = address.wrapping_sub(module.bias);
        let variable =
            variables[..variables.partition_point(|variable| variable.address <= address)].last()?;
        let name = demangle(&variable.name);
        match address - variable.address {
            offset if offset >= variable.size => None,
            offset if offset == 0 || variable.size <= LARGEST_LOCK => Some(name),
            offset => Some(format!("{name}+{offset:#x}")),
        }
    }
}

fn frame(module: &Module, function: String, source: Option<&CodeInfo>) -> Frame {
    let file = source.map(|source| source.to_path().to_string_lossy().into_owned());
    let name = module.file_name();
    let starts = |text: &str, prefixes: &[&str]| prefixes.iter().any(|prefix| text.starts_with(prefix));
    let is_system = is_glibc(name)
        || starts(name, &OTHER_SYSTEM_LIBRARIES)
        || starts(&function, &SYSTEM_FUNCTIONS)
        || function == "_start"
        || file.as_ref().is_some_and(|file| SYSTEM_SOURCES.iter().any(|part| file.contains(part)));
    let is_interpreter = starts(name, &INTERPRETER_LIBRARIES)
        || module.path.parent().is_some_and(|dir| dir.ends_with("lib-dynload"));
    let origin = match (is_system, is_interpreter) {
        (true, _) => Origin::System,
        (_, true) => Origin::Interpreter,
        _ => Origin::Native,
    };
    let line = source.and_then(|source| source.line).filter(|line| *line != 0);
    Frame { function, file, line, module: Some(name.to_owned()), origin }
}
