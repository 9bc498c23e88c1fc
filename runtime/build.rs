//! Gives the name `recording` to the condition under which the recorder is compiled.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(recording)");
    let is_set = |name| std::env::var_os(name).is_some();
    if is_set("CARGO_FEATURE_ENABLE") && !is_set("CARGO_CFG_OPSCOPE_OFF") {
        println!("cargo::rustc-cfg=recording");
    }
}
