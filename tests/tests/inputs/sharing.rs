//! Observing must not make hits rarer: they hold across users, homes and working folders.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use jitcache_tests::builder::{Builder, Compiler};
use jitcache_tests::released::Version;
use jitcache_tests::{Rig, Run, cuda, toolchain};

use crate::{assert_none, on};

on!(another_job: nvrtc, pinned_nvrtc, intel, pocl);
on!(another_user: nvrtc, oldest_pocl);

const PUBLISHER: u32 = 60001;
const READER: u32 = 60002;

/// Gives a command a private home and working folder, and what else differs between two jobs.
fn settle(rig: &Rig, command: &mut Command, name: &str, owner: Option<u32>) {
    let home = rig.path(name);
    rig.write(home.join("work/inc/v.h"), "#define VALUE 5\n");
    chown(&home, owner, owner).unwrap();
    fs::set_permissions(&home, Permissions::from_mode(0o700)).unwrap();
    for variable in ["HOME", "TMPDIR", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR"] {
        command.env(variable, &home);
    }
    for variable in ["USER", "LOGNAME", "HOSTNAME", "SLURM_JOB_ID"] {
        command.env(variable, name);
    }
    command
        .env("MAKEFLAGS", format!("-- JOB={name}"))
        .env("PATH", format!("/{name}:/usr/bin:/bin"));
    command.env("PWD", home.join("work")).current_dir(home.join("work"));
    command.env_remove("POCL_KERNEL_CACHE").env_remove("CUDA_CACHE_DISABLE");
}

#[track_caller]
fn assert_shared(compiler: &Compiler, rig: &Rig, mut writer: Command, mut reader: Command) {
    let (mut writer, mut reader) = (Builder::start(&mut writer), Builder::start(&mut reader));
    rig.write("site/s.h", "#define VALUE 6\n");
    let site = format!("-I{}", rig.path("site").display());
    let mut faults = Vec::new();
    for (prelude, options) in
        [("#define VALUE 4", ""), ("#include \"v.h\"", "-Iinc"), ("#include <s.h>", &site)]
    {
        let source = compiler.source(prelude, "VALUE");
        let (built, compiled) = writer.counted(rig, &source, options);
        assert!(compiled && built != "failed", "{}", writer.process.stderr());
        if reader.counted(rig, &source, options) != (built, false) {
            faults.push(format!("{prelude}: {:?}", rig.daemon.explanations().lines().next()));
        }
    }
    assert_none(&faults);
}

/// The first job's folders are gone by the time of the second, or on another node.
fn another_job(compiler: &Compiler) {
    let rig = compiler.rig();
    let [writer, reader] = ["first", "the-second"].map(|name| {
        let mut command = rig.cached(compiler.program());
        settle(&rig, &mut command, name, None);
        command
    });
    assert_shared(compiler, &rig, writer, reader);
}

/// The reader may not enter the publisher's working folder.
fn another_user(compiler: &Compiler) {
    if !rustix::process::geteuid().is_root() {
        toolchain::missing::<()>("only root can act as other users");
        return;
    }
    let rig = compiler.rig().with_flags(&["--shared", "--publishers", &PUBLISHER.to_string()]);
    fs::set_permissions(rig.write("calls", ""), Permissions::from_mode(0o666)).unwrap();
    let installed = Version::today().copy_to(&rig, "public");
    let program = publish(&rig, &compiler.program());
    let variables = match compiler {
        Compiler::Nvrtc(library) => {
            let folder = publish(&rig, library.parent().unwrap());
            vec![
                ("BUILDER_LIBRARY", folder.join(library.file_name().unwrap())),
                ("LD_LIBRARY_PATH", folder),
                ("LD_PRELOAD", publish(&rig, &cuda::counter())),
            ]
        }
        Compiler::Hiprtc(_) | Compiler::Rusticl(_) => unreachable!(),
        Compiler::Intel(runtime) | Compiler::Pocl(runtime) => {
            vec![("OCL_ICD_VENDORS", publish(&rig, &runtime.counter()))]
        }
    };
    let [writer, reader] = [("publisher", PUBLISHER), ("reader", READER)].map(|(name, id)| {
        let mut command = installed.cached(&rig, &program);
        settle(&rig, command.uid(id).gid(id).envs(variables.clone()), name, Some(id));
        command
    });
    assert_shared(compiler, &rig, writer, reader);
}

/// Other users cannot enter the toolchain's folder or the checkout.
fn publish(rig: &Rig, path: &Path) -> PathBuf {
    rig.command("cp").arg("-R").arg(path).arg(rig.path("public")).succeed();
    rig.path("public").join(path.file_name().unwrap())
}
