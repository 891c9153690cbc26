//! Code objects, read once and kept.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use tracer_common::python::RawFrame;

use super::layout::LineTable;
use super::objects::Objects;
use super::tables::Lines;

/// The cache starts afresh at this size, so that a program that generates code cannot fill the tracer.
const MAX_CACHE_BYTES: usize = 8 << 20;
const MAX_THREAD_COPIES: u64 = 4096;

#[derive(Debug)]
pub struct Code {
    /// Qualified from 3.11.
    pub name: String,
    pub file: String,
    first_line: u32,
    lines: Lines,
}

impl Code {
    /// Fails if the frame's code object has been freed since the frame was taken.
    fn read(objects: Objects, frame: &RawFrame) -> Option<Self> {
        let (layout, code) = (objects.layout, frame.code);
        let first_line = objects.word(code, layout.code_first_line) as u32;
        if u64::from(first_line) != frame.first_line || objects.type_name(code)? != "code" {
            return None;
        }
        let table = objects.bytes(objects.word(code, layout.code_lines)).unwrap_or_default();
        Some(Self {
            name: objects.str(objects.word(code, layout.code_name))?,
            file: objects.str(objects.word(code, layout.code_file))?,
            first_line,
            lines: Lines::decode(layout.line_table, &table, first_line),
        })
    }

    /// The name without its class.
    pub fn function(&self) -> &str {
        self.name.rsplit('.').next().unwrap_or_default()
    }

    /// Whether this is one of the interpreter's own trampolines, which tracebacks hide too.
    pub fn is_shim(&self) -> bool {
        self.first_line == 0
    }

    pub fn line(&self, objects: Objects, frame: &RawFrame) -> u32 {
        self.instruction(objects, frame).and_then(|at| self.lines.at(at)).unwrap_or(self.first_line)
    }

    /// The index of the instruction that a frame runs, unless it has not begun.
    pub fn instruction(&self, objects: Objects, frame: &RawFrame) -> Option<u32> {
        let layout = objects.layout;
        let counter = u32::try_from(frame.instruction as i32).ok();
        let within = |start: u64| {
            let index = u32::try_from(frame.instruction.checked_sub(start)? / 2).ok()?;
            (index < self.lines.instructions()).then_some(index)
        };
        match layout.line_table {
            LineTable::Increments => counter.map(|bytes| bytes / 2),
            LineTable::Ranges => counter,
            LineTable::Locations => {
                within(frame.code.wrapping_add(layout.code_instructions.into())).or_else(|| {
                    let copies = Some(objects.word(frame.code, layout.code_copies)).filter(|at| *at != 0)?;
                    let count = objects.word(copies, 0).min(MAX_THREAD_COPIES) as usize;
                    objects.words(copies.wrapping_add(8), count).into_iter().find_map(within)
                })
            }
        }
    }
}

#[derive(Debug, Default)]
pub struct CodeCache {
    by_address_and_line: FxHashMap<(u64, u64), Rc<Code>>,
    bytes: usize,
}

impl CodeCache {
    pub fn get(&mut self, objects: Objects, frame: &RawFrame) -> Option<Rc<Code>> {
        let key = (frame.code, frame.first_line);
        // A module's code is freed once it has run, and the next module's, also at line 1, takes its place.
        let is_current = |code: &&Rc<Code>| {
            code.name != "<module>"
                || objects.characters(objects.word(frame.code, objects.layout.code_file)).as_ref()
                    == Some(&code.file)
        };
        if let Some(code) = self.by_address_and_line.get(&key).filter(is_current) {
            return Some(code.clone());
        }
        let code = Rc::new(Code::read(objects, frame)?);
        if self.bytes > MAX_CACHE_BYTES {
            *self = Self::default();
        }
        self.bytes += size_of::<Code>() + code.name.len() + code.file.len() + code.lines.weight();
        self.by_address_and_line.insert(key, code.clone());
        Some(code)
    }
}
