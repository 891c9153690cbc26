//! Whether a job in the caller's environment would find a driver and CUPTI. Nothing is loaded to tell.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{env, fs};

use tracer_common::gpu::places::{FROM_PREFIX, FROM_SITE_PACKAGES, PREFIX_VARIABLES, TOOLKIT};

use super::{Grade, Outcome};
use crate::launch::Environment;

/// NVIDIA's driver, and the same under WSL.
const DEVICES: [&str; 2] = ["/dev/nvidiactl", "/dev/dxg"];

pub fn check(environment: &Environment) -> Outcome {
    // libcuda creates the node when it runs as root, even with no driver behind it.
    let has_driver = DEVICES.iter().any(|device| fs::File::open(device).is_ok());
    match (find(environment), has_driver) {
        (Some(file), true) => {
            (Grade::Ok, format!("{}. `tracer doctor --gpu` tries it on the GPU", file.display()))
        }
        (Some(file), false) => (
            Grade::Note,
            format!("{}, but there is no NVIDIA device. In a container, pass --gpus all", file.display()),
        ),
        (None, true) => {
            let fix = "If the job brings none, install the nvidia-cuda-cupti package for its CUDA, or pass --cupti FILE";
            (Grade::Note, format!("there is none in this environment. {fix}"))
        }
        (None, false) => (Grade::Note, "there is no NVIDIA device, so only the host is recorded".into()),
    }
}

fn find(environment: &Environment) -> Option<PathBuf> {
    let paths = |name| environment.get(OsStr::new(name)).into_iter().flat_map(env::split_paths);
    let python = paths("PATH").find(|folder| folder.join("python3").exists());
    let prefixes = python.and_then(|folder| Some(folder.parent()?.to_owned())).into_iter();
    let prefixes = prefixes.chain(PREFIX_VARIABLES.into_iter().flat_map(paths));
    let folders = prefixes.chain([TOOLKIT.into()]).flat_map(|prefix| {
        let pythons = entries(&prefix.join("lib"), "python3");
        let wheels = pythons
            .flat_map(|python| FROM_SITE_PACKAGES.map(|folder| python.join("site-packages").join(folder)));
        wheels.chain(FROM_PREFIX.map(|folder| prefix.join(folder)))
    });
    let found = folders.chain(paths("LD_LIBRARY_PATH")).flat_map(|folder| entries(&folder, "libcupti.so"));
    paths(tracer_common::gpu::CUPTI_VARIABLE).chain(found).next()
}

fn entries(folder: &Path, prefix: &'static str) -> impl Iterator<Item = PathBuf> + use<> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    all.filter(move |entry| entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()))
        .map(|entry| entry.path())
}
