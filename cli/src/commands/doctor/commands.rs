//! Which compilers on PATH are served as commands.

use std::env;

use jitcache_flow::{Cache, observe::tree};

use super::checks::{Checks, Status};

/// Each with the API that `JITCACHE_SKIP` knows it by.
const COMPILERS: [(&str, &str); 3] = [("nvcc", "nvcc"), ("hipcc", "hipcc"), ("ocloc", "aot")];

pub fn check(checks: &mut Checks) {
    let folders = Vec::from_iter(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    for (name, api) in COMPILERS {
        let Some(program) = folders.iter().map(|it| it.join(name)).find(|it| it.is_file()) else {
            checks.add(Status::Absent, name, "not on PATH", None);
            continue;
        };
        match tree::check_program(&program) {
            Ok(()) if Cache::global().serves(api) => {
                checks.ok(name, format_args!("{} is served", program.display()))
            }
            Ok(()) => checks
                .ok(name, format_args!("{} is left alone, as the settings ask", program.display())),
            Err(_) => checks.ok(
                name,
                format_args!(
                    "{} is a wrapper. The compiler that it starts is served",
                    program.display()
                ),
            ),
        }
    }
}
