//! Without a usable CUPTI the program runs, host data is whole, and the report says why.

use opscope_tests::{counts, record};

use crate::stand_in::Knob;
use crate::{arranged, with_nvidia};

fn warnings() -> String {
    let (report, trace) = record(|| drop(opscope::enter_scope!("op")));
    assert_eq!((counts(&report), trace.spans().len()), (vec![("op", 1)], 1));
    report.warnings.join("\n")
}

#[test]
fn no_driver() {
    arranged(
        |folder, _| {
            std::fs::remove_file(folder.join("libcuda.so.1")).unwrap();
            std::fs::write(folder.join("libcuda.so.1"), "").unwrap();
        },
        |_| {
            assert_eq!(warnings(), "");
            let asked = opscope::Config::new().gpu(true).start().unwrap().finish().unwrap();
            assert!(
                asked.warnings[0].starts_with("GPU data is missing: there is no NVIDIA driver")
            );
        },
    );
}

#[test]
fn no_cupti_at_the_chosen_path() {
    arranged(
        |folder, child| _ = child.env("OPSCOPE_CUPTI_PATH", folder.join("elsewhere.so")),
        |_| {
            assert!(
                warnings().contains("no usable CUPTI was found")
                    && warnings().contains("elsewhere.so")
            )
        },
    );
}

#[test]
fn a_version_too_old_or_too_new() {
    with_nvidia(|nvidia| {
        for version in [17, 140_000] {
            nvidia.set(Knob::Version, version);
            assert!(warnings().contains(&format!("has API version {version}")));
        }
    });
}

#[test]
fn a_cupti_that_is_newer_than_the_driver_is_refused_under_any_name() {
    arranged(
        |folder, _| {
            std::fs::rename(folder.join("libcupti.so.13"), folder.join("libcupti.so")).unwrap()
        },
        |nvidia| {
            nvidia.set(Knob::DriverVersion, 12_080);
            let said = warnings();
            assert!(said.contains("is for CUDA 13, and the driver only for 12"), "{said}");
            assert!(said.contains("nvidia-cuda-cupti-cu12 wheel"), "{said}");
        },
    );
}

#[test]
fn taken_by_another_tool_and_then_free() {
    with_nvidia(|nvidia| {
        assert_eq!(nvidia.get(Knob::Subscribed), 0);
        nvidia.set(Knob::Taken, 1);
        assert!(warnings().contains("has taken CUPTI; PyTorch up to at least 2.11 keeps it"));
        nvidia.set(Knob::Taken, 0);
        assert_eq!(warnings(), "");
    });
}

#[test]
fn it_is_found_in_a_virtual_environment() {
    arranged(
        |folder, child| {
            let wheel = folder.join("venv/lib/python3.12/site-packages/nvidia/cuda_cupti/lib");
            std::fs::create_dir_all(&wheel).unwrap();
            std::fs::rename(folder.join("libcupti.so.13"), wheel.join("libcupti.so.12")).unwrap();
            child.env("VIRTUAL_ENV", folder.join("venv"));
        },
        |_| assert_eq!(warnings(), ""),
    );
}

#[test]
fn the_running_pythons_wheel_comes_before_the_library_path() {
    arranged(
        |folder, child| {
            let packages = folder.join("site-packages");
            let wheel = packages.join("nvidia/cuda_cupti/lib");
            std::fs::create_dir_all(&wheel).unwrap();
            for copy in [wheel.join("libcupti.so.12"), packages.join("extension.so")] {
                std::fs::copy(folder.join("stand-in.so"), copy).unwrap();
            }
            child.env("LD_PRELOAD", packages.join("extension.so"));
        },
        |_| {
            warnings();
            let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
            assert!(maps.contains("cuda_cupti/lib/libcupti.so.12"));
        },
    );
}
