//! `tracer open`: what it serves, to whom, and that the real UI shows it.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use tracer_tests::{Process, Recording, Scratch, Tracer, program, query_value, repository, root};

use crate::TRACER;

fn recording() -> Recording {
    Tracer::new(TRACER).run(&[], Command::new("sh").args(["-c", "sleep 0.1; sleep 0.1"])).finish()
}

fn get(port: u16, host: &str, path: &str) -> Vec<u8> {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n").as_bytes()).unwrap();
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer).unwrap();
    answer
}

#[test]
fn the_ui_loads_the_trace() {
    let (Some(()), Some(_)) = (root(), program("chromium")) else { return };
    let (scratch, recording) = (Scratch::new(), recording());
    let name = "<!--<script>'\"$&.pftrace";
    let trace = scratch.write(name, fs::read(&recording.trace).unwrap());
    let sql = "select count(*) from slice";
    let slices: u32 = query_value(&trace, sql);
    let seen = Process::run(Command::new(repository("tests/tools/tp-open")).arg(TRACER).arg(&trace).arg(sql));
    assert!(slices >= 2);
    assert_eq!(seen.assert_status(0).stdout, format!("{name}\n{slices}\n"));
}

#[test]
fn only_that_file_is_served_and_only_on_loopback() {
    let recording = recording();
    let server =
        Process::spawn(Tracer::new(TRACER).command().args(["open", "--no-browser"]).arg(&recording.trace));
    let address = server.wait_for_line("http://127.0.0.1:");
    let (port, secret) =
        address.trim_start_matches("http://127.0.0.1:").trim_end_matches('/').split_once('/').unwrap();
    let port: u16 = port.parse().unwrap();
    server.wait_for_line(&format!("ssh -N -L {port}:127.0.0.1:{port} "));

    let listeners =
        procfs::net::tcp().unwrap().into_iter().filter(|socket| socket.local_address.port() == port);
    let addresses: Vec<_> = listeners.map(|socket| socket.local_address.ip()).collect();
    assert!(!addresses.is_empty() && addresses.iter().all(|address| address.is_loopback()), "{addresses:?}");

    // A connection that says nothing holds up no other.
    let _idle = TcpStream::connect(("127.0.0.1", port)).unwrap();
    let answer = get(port, "localhost:1", &format!("/{secret}/trace"));
    assert!(answer.starts_with(b"HTTP/1.1 200") && answer.ends_with(&fs::read(&recording.trace).unwrap()));
    assert!(!String::from_utf8_lossy(&answer).contains("Access-Control"));
    let refused = [
        ("127.0.0.1", "/trace".to_owned()),
        ("127.0.0.1", format!("/{}/trace", "0".repeat(secret.len()))),
        ("127.0.0.1", format!("/{secret}/report.json")),
        ("127.0.0.1", format!("/{secret}/trace/../report.json")),
        ("rebound.invalid", format!("/{secret}/trace")),
    ];
    for (host, path) in refused {
        assert!(get(port, host, &path).starts_with(b"HTTP/1.1 404"), "{host}{path}");
    }

    let second = Tracer::new(TRACER).call([
        "open",
        "--no-browser",
        "--port",
        &port.to_string(),
        recording.trace.to_str().unwrap(),
    ]);
    assert!(second.assert_status(125).stderr.contains("leave out --port"), "{second}");
}

#[test]
fn what_is_no_trace_is_not_served() {
    let scratch = Scratch::new();
    for (path, cause) in
        [(scratch.write("notes", "text"), "is not a trace"), (scratch.path(""), "not a regular file")]
    {
        let finished = Tracer::new(TRACER).call(["open".as_ref(), "--no-browser".as_ref(), path.as_path()]);
        assert!(finished.assert_status(125).stderr.contains(cause), "{finished}");
    }
}
