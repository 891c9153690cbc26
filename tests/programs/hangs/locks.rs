//! Hangs on Rust's locks, which record no holder. Usage: locks MODE hang|fine

use std::io::Read;
use std::sync::{Arc, Barrier, Mutex, RwLock, mpsc};
use std::thread;

static CACHE: Mutex<u64> = Mutex::new(0);
static VOCAB: RwLock<u64> = RwLock::new(0);
static BOTH_HOLD_ONE: Barrier = Barrier::new(2);

fn wait_for_stdin() {
    let _ = std::io::stdin().read(&mut [0]);
}

#[inline(never)]
fn hold_first(hang: bool) {
    let vocab = VOCAB.read().unwrap();
    BOTH_HOLD_ONE.wait();
    println!("READY");
    if hang { *CACHE.lock().unwrap() += *vocab } else { wait_for_stdin() }
}

#[inline(never)]
fn hold_second() {
    let cache = CACHE.lock().unwrap();
    BOTH_HOLD_ONE.wait();
    *VOCAB.write().unwrap() += *cache;
}

/// One worker waits for a job with the lock held, and the others wait for the lock.
#[inline(never)]
fn work(jobs: &Mutex<mpsc::Receiver<()>>) {
    while jobs.lock().unwrap().recv().is_ok() {}
}

fn main() {
    let args: Vec<String> = std::env::args().collect();
    let hang = args[2] == "hang";
    let (_sender, receiver) = mpsc::channel();
    let jobs = Arc::new(Mutex::new(receiver));
    let pool = [jobs.clone(), jobs.clone(), jobs].map(|jobs| thread::spawn(move || work(&jobs)));
    if args[1] == "pool" {
        println!("READY");
        pool.into_iter().for_each(|worker| worker.join().unwrap());
    }
    for worker in [thread::spawn(move || hold_first(hang)), thread::spawn(hold_second)] {
        worker.join().unwrap();
    }
}
