//! The toolchain for the BPF target: stable Rust, the source of `core` and bpf-linker.
//!
//! It is a linked copy of the developer's own, which is thus left untouched.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::cache::Cache;
use crate::prerequisites::conda;
use crate::shell::{Run, command};

/// Other versions would build other bytes than those of the object that is checked in.
const RUST: &str = "1.95.0";
const LINKER: &str = "bpf-linker@0.13.0";
/// The linker's feature for the LLVM inside [`RUST`].
const LINKER_LLVM: &str = "llvm-22";

const RUST_SOURCE: &str = "lib/rustlib/src";

pub struct Toolchain(PathBuf);

impl Toolchain {
    pub fn ensure() -> Result<Self> {
        let recipe = format!("rust {RUST}, {LINKER}");
        Cache::open()?.ensure("bpf", &recipe, |folder| Self(folder.into()).install()).map(Self)
    }

    /// Where the source of `core` lies.
    pub fn library_source(&self) -> PathBuf {
        self.sysroot().join(RUST_SOURCE).join("rust/library")
    }

    /// One of the toolchain's programs, named from its sysroot, as in `bin/cargo`.
    pub fn command(&self, program: &str) -> Result<Command> {
        let sysroot = self.sysroot();
        let inherited = env::var_os("PATH").unwrap_or_default();
        let path = [sysroot.join("bin"), self.0.join("bin")].into_iter().chain(env::split_paths(&inherited));
        let mut command = Command::new(sysroot.join(program));
        command
            .env("PATH", env::join_paths(path)?)
            .env("CARGO", sysroot.join("bin/cargo"))
            .env("RUSTC", sysroot.join("bin/rustc"))
            // rustc finds its sysroot from its library, and `cargo run` points this at the original's.
            .env("LD_LIBRARY_PATH", sysroot.join("lib"));
        Ok(command)
    }

    fn sysroot(&self) -> PathBuf {
        self.0.join("tc")
    }

    fn install(&self) -> Result<()> {
        let (original, llvm) = find_rust().with_context(|| {
            format!("the BPF object needs the official Rust {RUST}: run `rustup toolchain install {RUST}`")
        })?;
        let sysroot = self.sysroot();
        for part in ["bin", "lib"] {
            link_tree(&original.join(part), &sysroot.join(part))?;
        }
        if !self.library_source().exists() {
            let source = self.0.join("src");
            conda(&source, &["--no-deps", &format!("rust-src={RUST}")])
                .context("Rust's own source is missing, which `rustup component add rust-src` also mends")?;
            link_tree(&source.join(RUST_SOURCE), &sysroot.join(RUST_SOURCE))?;
        }

        // The linker must read the compiler's bitcode, so it is built on the compiler's own LLVM.
        let prefix = self.0.join("llvm");
        fs::create_dir_all(prefix.join("lib"))?;
        for name in [&llvm, "libLLVM.so"] {
            symlink(sysroot.join("lib").join(&llvm), prefix.join("lib").join(name))?;
        }
        self.command("bin/cargo")?
            .args([
                "install",
                LINKER,
                "--locked",
                "--debug",
                "--no-default-features",
                "--features",
                LINKER_LLVM,
            ])
            .arg("--root")
            .arg(&self.0)
            .current_dir(&self.0)
            .env("LLVM_PREFIX", prefix)
            .run()
    }
}

/// The sysroot of an official build of [`RUST`], and the file name of its LLVM.
fn find_rust() -> Option<(PathBuf, String)> {
    ["rustc".to_owned(), format!("rustc +{RUST}")].iter().find_map(|rustc| {
        let ask = |flag| command(rustc).arg(flag).env_remove("LD_LIBRARY_PATH").read().ok();
        ask("--version").filter(|version| version.starts_with(&format!("rustc {RUST} ")))?;
        let sysroot = PathBuf::from(ask("--print=sysroot")?);
        let llvm = fs::read_dir(sysroot.join("lib"))
            .ok()?
            .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
            .find(|name| name.starts_with("libLLVM.so.") && name.contains("-rust-"))?;
        Some((sysroot, llvm))
    })
}

/// Copies a tree, with hard links where the file system allows them.
fn link_tree(from: &Path, to: &Path) -> Result<()> {
    if from.is_dir() {
        fs::create_dir_all(to)?;
        for entry in fs::read_dir(from)? {
            let name = entry?.file_name();
            link_tree(&from.join(&name), &to.join(&name))?;
        }
    } else if from.is_symlink() || fs::hard_link(from, to).is_err() {
        fs::copy(from, to).with_context(|| format!("cannot copy {}", from.display()))?;
    }
    Ok(())
}
