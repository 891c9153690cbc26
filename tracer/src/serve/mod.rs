//! Serves one trace, and a page that hands it to the Perfetto UI.
//!
//! The page frames the UI and posts the trace to it, so no other origin is ever allowed to read from here.
//! Other users of the machine can reach the port too, and so each path starts with a secret.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};

const PAGE: &str = include_str!("page.html");
const LONGEST_REQUEST: u64 = 64 << 10;
const PATIENCE: Duration = Duration::from_secs(60);
/// A browser opens up to six connections, and leaves some of them idle.
const WORKERS: usize = 16;

pub struct Server {
    listener: TcpListener,
    port: u16,
    secret: String,
    page: String,
    trace: File,
}

impl Server {
    /// Port 0 means any free one.
    pub fn bind(trace: &Path, port: u16, ui: &str) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .with_context(|| format!("cannot listen on port {port}; choose another, or leave out --port"))?;
        let mut random = [0; 16];
        File::open("/dev/urandom")
            .and_then(|mut source| source.read_exact(&mut random))
            .context("cannot read /dev/urandom")?;
        let settings =
            serde_json::json!({"ui": ui, "name": trace.file_name().map(|name| name.to_string_lossy())});
        Ok(Self {
            port: listener.local_addr()?.port(),
            listener,
            secret: format!("{:032x}", u128::from_ne_bytes(random)),
            page: PAGE.replace("SETTINGS", &settings.to_string().replace('<', r"\u003c")),
            trace: File::open(trace).with_context(|| format!("cannot read {}", trace.display()))?,
        })
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn address(&self) -> String {
        format!("http://127.0.0.1:{}/{}/", self.port, self.secret)
    }

    pub fn serve(&self) -> ! {
        thread::scope(|scope| {
            (1..WORKERS).for_each(|_| drop(scope.spawn(|| self.work())));
            self.work()
        })
    }

    fn work(&self) -> ! {
        loop {
            // A client that goes away concerns nobody else.
            let _ = self.listener.accept().and_then(|(stream, _)| self.answer(stream));
        }
    }

    fn answer(&self, mut stream: TcpStream) -> io::Result<()> {
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        let lines = BufReader::new((&stream).take(LONGEST_REQUEST)).lines().map_while(Result::ok);
        let request: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        match self.wanted(&request) {
            Some("") => {
                head(&mut stream, "200 OK", "text/html; charset=utf-8", self.page.len() as u64)?;
                stream.write_all(self.page.as_bytes())
            }
            Some("trace") => self.send_trace(&mut stream),
            _ => head(&mut stream, "404 Not Found", "text/plain", 0),
        }
    }

    /// The path after the secret, for a GET that was meant for this machine.
    fn wanted<'a>(&self, request: &'a [String]) -> Option<&'a str> {
        let (first, headers) = request.split_first()?;
        let mut headers = headers.iter().filter_map(|line| line.split_once(':'));
        let (_, host) = headers.find(|(name, _)| name.eq_ignore_ascii_case("host"))?;
        // The port differs behind a forwarding.
        let is_local = matches!(host.trim().split(':').next()?, "127.0.0.1" | "localhost");
        let (secret, path) = first.strip_prefix("GET /")?.split(' ').next()?.split_once('/')?;
        (is_local && secret == self.secret).then_some(path)
    }

    /// A trace that is still being recorded is sent as far as it goes.
    fn send_trace(&self, stream: &mut TcpStream) -> io::Result<()> {
        let length = self.trace.metadata()?.len();
        head(stream, "200 OK", "application/octet-stream", length)?;
        let mut buffer = vec![0; 1 << 18];
        for offset in (0..length).step_by(buffer.len()) {
            buffer.truncate(buffer.len().min((length - offset) as usize));
            self.trace.read_exact_at(&mut buffer, offset)?;
            stream.write_all(&buffer)?;
        }
        Ok(())
    }
}

fn head(stream: &mut TcpStream, status: &str, kind: &str, length: u64) -> io::Result<()> {
    let text = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {length}\r\nConnection: close\r\n\
         Cache-Control: no-store\r\nReferrer-Policy: no-referrer\r\nX-Content-Type-Options: nosniff\r\n\r\n"
    );
    stream.write_all(text.as_bytes())
}
