//! Libraries are unloaded, deleted, replaced, cut short or malformed.

use std::path::Path;

use proptest::prelude::Rng;

use super::*;

fn plugin(scratch: &Scratch, name: &str, flags: &[&str]) -> PathBuf {
    let define = format!("-DNAME={name}");
    scratch.library(
        "tests/programs/faults/plugin.c",
        &format!("lib{name}.so"),
        &[&[&*define], flags].concat(),
    )
}

fn load(path: &Path) -> String {
    format!("load {}", path.display())
}

fn waiter<'a>(report: &'a Value, lock: &str) -> &'a Value {
    &named(report, "locks", lock)["waiters"][0]["site"]["function"]
}

/// Where the loaded part of a library ends. Its symbols, debug information and section headers follow.
fn loaded_length(library: &Path) -> usize {
    use object::{Object, ObjectSegment};
    let bytes = fs::read(library).unwrap();
    let file = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*bytes).unwrap();
    file.segments().map(|segment| segment.file_range()).map(|(start, size)| start + size).max().unwrap()
        as usize
}

#[test]
fn a_library_at_the_addresses_of_an_unloaded_one_gets_its_own_names() {
    let Some(()) = root() else { return };
    let scratch = Scratch::new();
    let [one, two, six] = ["one", "two", "six"].map(|name| plugin(&scratch, name, &[]));
    let mut job = Process::ready(&mut steady());
    order(&mut job, &[&load(&one)]);
    let running = recording(job.pid(), &[]);
    let use_and_replace = |job: &mut Process, replace: &dyn Fn(), next: &Path| {
        order(job, &["call enter"]);
        running.catch_up();
        // Stopped, the tracer cannot see the moment at which neither is loaded.
        running.process.signal(Signal::SIGSTOP);
        order(job, &["unload"]);
        replace();
        order(job, &[&load(next)]);
        running.process.signal(Signal::SIGCONT);
        running.catch_up();
    };
    use_and_replace(&mut job, &|| (), &two);
    // This one has the same path and inode as well.
    use_and_replace(&mut job, &|| fs::write(&two, fs::read(&six).unwrap()).unwrap(), &two);
    order(&mut job, &["call enter"]);
    let report = running.interrupt().assert_status(0).report();
    let addresses = ["one", "two", "six"].map(|name| {
        let lock = format!("{name}_mutex");
        assert_eq!(*waiter(&report, &lock), format!("{name}_waits"));
        assert_eq!(named(&report, "locks", &lock)["waits"], 1);
        &named(&report, "locks", &lock)["address"]
    });
    assert_eq!(addresses, [addresses[0]; 3], "the loader did not use the addresses again");
}

#[test]
fn a_library_that_was_replaced_on_disk_is_read_as_it_was_loaded() {
    let Some(()) = root() else { return };
    let scratch = Scratch::new();
    let [one, two] = ["one", "two"].map(|name| plugin(&scratch, name, &[]));
    let mut job = Process::ready(&mut steady());
    order(&mut job, &[&load(&one)]);
    fs::rename(two, &one).unwrap();
    let running = recording(job.pid(), &["--probe", "libone:*_waits"]);
    fs::remove_file(one).unwrap();
    order(&mut job, &["call enter"]);
    let report = running.interrupt().assert_status(0).report();
    assert_eq!(waiter(&report, "one_mutex"), "one_waits");
    assert_eq!(named(&report, "probes", "one_waits")["calls"], 1);
}

#[test]
fn a_library_that_is_cut_short_in_place_does_not_end_the_tracer() {
    let Some(()) = root() else { return };
    let scratch = Scratch::new();
    // Macros make its debug information span many pages.
    let library = plugin(&scratch, "one", &["-g3"]);
    let mut job = Process::ready(&mut steady());
    order(&mut job, &[&load(&library)]);
    let running = recording(job.pid(), &[]);
    running.process.signal(Signal::SIGSTOP);
    order(&mut job, &["call enter", "unload"]);
    File::create(library).unwrap();
    running.process.signal(Signal::SIGCONT);
    order(&mut job, &["work"]);
    assert_ledger(&running.interrupt().assert_status(0).report(), job.pid());
}

#[test]
fn the_probes_of_a_library_go_when_its_file_is_rewritten() {
    let Some(()) = root() else { return };
    let scratch = Scratch::new();
    let (old, new) = (plugin(&scratch, "one", &[]), plugin(&scratch, "two", &["-O0"]));
    let mut job = Process::ready(&mut steady());
    order(&mut job, &[&load(&old)]);
    let running = recording(job.pid(), &["--probe", "libone:one_waits"]);
    order(&mut job, &["call enter", "unload"]);
    running.catch_up();
    fs::copy(new, &old).unwrap();
    running.catch_up();
    // A probe at its old offset would now lie in the middle of another instruction.
    order(&mut job, &[&load(&old), "call enter", "work"]);
    let report = running.interrupt().assert_status(0).report();
    assert_eq!(named(&report, "probes", "one_waits")["calls"], 1);
    assert!(has_notice(&report, "libone.so was changed in place"), "{}", report["notices"]);
}

/// The loader ignores all that follows the segments, so a library works however wrong that is.
#[test]
fn malformed_libraries_cost_only_their_own_names() {
    use object::{Object, ObjectSection};
    let Some(()) = root() else { return };
    let (scratch, mut random) = (Scratch::new(), seeded());
    // The same bytes are damaged wherever the checkout is.
    let folders = [repository("tests/programs"), std::env::current_dir().unwrap()];
    let [sources, own] = folders.map(|folder| format!("-ffile-prefix-map={}=.", folder.display()));
    let sound = plugin(&scratch, "one", &[&own, &sources]);
    let (bytes, loaded) = (fs::read(&sound).unwrap(), loaded_length(&sound));
    let elf = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*bytes).unwrap();
    let section = |name| {
        let (start, size) = elf.section_by_name(name).unwrap().file_range().unwrap();
        start as usize..(start + size) as usize
    };
    let headers = elf.elf_header().e_shoff.get(object::LittleEndian) as usize..bytes.len();
    let parts = [".eh_frame", ".eh_frame_hdr", ".symtab", ".debug_info", ".debug_line"].map(section);
    let parts: Vec<_> = parts.into_iter().chain([headers, loaded..bytes.len()]).collect();

    let mut job = Process::ready(&mut steady());
    let running = recording(job.pid(), &[]);
    for (number, part) in parts.iter().cycle().take(rounds(70)).enumerate() {
        let mut damaged = bytes.clone();
        for _ in 0..1 + random.next_u32() % 12 {
            let at = part.start + random.next_u32() as usize % part.len();
            let run = at..part.end.min(at + [1, 1, 4, 8][random.next_u32() as usize % 4]);
            damaged[run].fill([0, 0xff, 0x7f, random.next_u32() as u8][random.next_u32() as usize % 4]);
        }
        order(&mut job, &[&load(&scratch.write(format!("lib{number}.so"), damaged)), "call enter"]);
    }
    order(&mut job, &["work"]);
    let ended = running.interrupt();
    assert_ledger(&ended.assert_status(0).assert_no_faults().report(), job.pid());
    assert!(!ended.stderr.contains("panicked"), "{}", *ended);
    let waits = named(&ended.report(), "threads", "listener")["waits"].clone();
    let on_locks: u64 = ["mutex", "futex"].iter().filter_map(|kind| waits[kind].as_u64()).sum();
    assert!(on_locks > rounds(70) as u64 / 2, "{waits}");
}
