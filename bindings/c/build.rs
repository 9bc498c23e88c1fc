//! Gives the shared library a SONAME when `install` asks for one.
//!
//! A plain `cargo build` sets none. Programs ask the loader for a file of that name, and cargo's
//! target folder has only `libopscope.so`.

use std::env;

fn main() {
    println!("cargo::rerun-if-env-changed=OPSCOPE_BUILD_SONAME");
    let is_elf = env::var_os("CARGO_CFG_UNIX").is_some()
        && env::var("CARGO_CFG_TARGET_VENDOR").is_ok_and(|vendor| vendor != "apple");
    if is_elf && let Ok(soname) = env::var("OPSCOPE_BUILD_SONAME") {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,{soname}");
    }
}
