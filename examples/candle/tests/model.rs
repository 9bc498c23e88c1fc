//! The profile, held against the model. With the `cuda` feature these tests need a GPU.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;

use candle_core::{CpuStorage, DType, Device, Layout, Tensor};
use candle_nn::{VarBuilder, VarMap};
use candle_transformers::models::bert::BertModel;
use opscope::Report;
use opscope_candle::{Normalize, normalize_with_kernels};
use serde_json::json;

const PASSES: u64 = 2;
const DEVICE: &str = if cfg!(feature = "cuda") { "cuda:0" } else { "host" };

fn folder(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    folder
}

fn embed(folder: &Path, args: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_embed"));
    command.current_dir(folder).env("COLUMNS", "160").args(args).output().unwrap()
}

/// Gives the embeddings, and what was printed.
fn succeed(folder: &Path, args: &[&str]) -> (Vec<Vec<f32>>, String) {
    let output = embed(folder, &[args, &["--warm-up=0", "--embeddings=out.json"]].concat());
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let embeddings = serde_json::from_slice(&fs::read(folder.join("out.json")).unwrap()).unwrap();
    (embeddings, String::from_utf8(output.stdout).unwrap())
}

fn dot(left: &[f32], right: &[f32]) -> f32 {
    left.iter().zip(right).map(|(x, y)| x * y).sum()
}

struct Run {
    report: Report,
    printed: String,
    embeddings: Vec<Vec<f32>>,
    unprofiled: Vec<Vec<f32>>,
}

fn run(name: &str, args: &[&str]) -> Run {
    let (folder, passes) = (folder(name), format!("--passes={PASSES}"));
    let outputs = [&passes, "--tree", "--trace=trace.json", "--report=report.json"];
    let (embeddings, printed) = succeed(&folder, &[args, &outputs].concat());
    let (unprofiled, _) = succeed(&folder, &[args, &["--passes=1", "--no-profile"]].concat());
    let report = Report::from_json(&fs::read_to_string(folder.join("report.json")).unwrap());
    Run { report: report.unwrap(), printed, embeddings, unprofiled }
}

/// The random model, and the published one where it can be downloaded.
static RUNS: LazyLock<Vec<Run>> = LazyLock::new(|| {
    let random = run("random", &["--random", "a cat", "rain"]);
    let published = || run("published", &["A cat sleeps", "The kitten naps", "Prices rose"]);
    [random].into_iter().chain(cfg!(feature = "download").then(published)).collect()
});

#[test]
fn span_counts_match_the_architecture() {
    let normalize = format!("Normalize::{}_fwd", if DEVICE == "host" { "cpu" } else { "cuda" });
    let layers = [0, 1, 2, 3, 4, 5].map(|index| format!("layer[{index}]"));
    let once = ["forward", "model", "embeddings", "encoder", "mean_pool", &normalize];
    let in_each = ["attn", "self-attn", "softmax", "self-out", "inter", "hidden-act", "out"];
    let mut expected = vec![("linear", 6 * 6), ("layer-norm", 1 + 6 * 2)];
    expected.extend(once.into_iter().chain(layers.iter().map(String::as_str)).map(|it| (it, 1)));
    expected.extend(in_each.map(|name| (name, 6)));
    expected.iter_mut().for_each(|(_, count)| *count *= PASSES);
    expected.sort_unstable();
    for Run { report, .. } in &*RUNS {
        let mut counts: Vec<_> = report.rows.iter().map(|row| (&*row.name, row.count)).collect();
        counts.sort_unstable();
        assert_eq!(counts, expected);
        assert_eq!((report.lost.events, &report.warnings), (0, &vec![]));
        for layer in &layers {
            let at = report.paths.iter().position(|path| path.name == *layer);
            assert_eq!(report.paths.iter().filter(|path| path.parent == at).count(), 3, "{layer}");
        }
    }
}

#[test]
fn profiling_changes_no_embedding() {
    for run in &*RUNS {
        assert_eq!(run.embeddings, run.unprofiled);
        assert_ne!(run.embeddings[0], run.embeddings[1]);
        assert!(
            run.embeddings.iter().all(|it| it.len() == 384 && (dot(it, it) - 1.0).abs() < 1e-4)
        );
    }
}

#[test]
fn self_times_add_up_to_the_forward_pass() {
    for Run { report, printed, .. } in &*RUNS {
        let all_self_ns: u64 = report.rows.iter().map(|row| row.self_ns).sum();
        let forward_ns = report.row("forward").unwrap().total_ns;
        // Each path's time is rounded to nanoseconds by itself.
        assert!(forward_ns > 0 && all_self_ns.abs_diff(forward_ns) <= report.paths.len() as u64);
        // The program's own clock stands just outside it. The median of two is the longer.
        let median = printed.split_once("forward pass: ").unwrap().1.split(' ').next().unwrap();
        let longest_ms = report.row("forward").unwrap().max_ns as f64 / 1e6;
        let ratio = longest_ms / median.parse::<f64>().unwrap();
        assert!((0.8..1.01).contains(&ratio), "{printed}");
    }
}

#[test]
fn the_weights_tag_holds_the_parameters() {
    let (hidden, wide) = (384_u64, 1536_u64);
    let (linear, norm) = (|from: u64, to: u64| from * to + to, 2 * hidden);
    let layer = 4 * linear(hidden, hidden) + linear(hidden, wide) + linear(wide, hidden) + 2 * norm;
    let parameter_bytes: u64 = 4 * ((30_522 + 512 + 2) * hidden + norm + 6 * layer);
    for Run { report, .. } in &*RUNS {
        let memory = report.memory.as_ref().unwrap().device(DEVICE).unwrap();
        let at_peak = |tag| memory.tagged(tag).map(|holder| holder.at_peak_bytes).sum::<u64>();
        // On the host, loading also allocates the list of layers, and the registry's spans.
        let surplus = at_peak("weights").checked_sub(parameter_bytes);
        assert!(surplus.is_some_and(|bytes| bytes < 32 << 10), "{surplus:?} in {report}");
        assert!(at_peak("activations") > 0);
        assert!(memory.tagged("activations").any(|holder| holder.path.ends_with("inter/linear")));
    }
}

#[test]
fn one_command_prints_operators_layers_and_holders() {
    for Run { printed, .. } in &*RUNS {
        assert!(printed.contains("  forward/model/encoder/layer["), "{printed}");
        for start in ["linear ", "layer[5] ", "weights ", "activations ", "      layer[3] "] {
            assert!(printed.lines().any(|line| line.starts_with(start)), "{start} in {printed}");
        }
    }
}

#[cfg(feature = "download")]
#[test]
fn the_published_model_knows_a_paraphrase() {
    let [cat, kitten, prices] = &RUNS[1].embeddings[..] else { panic!("three sentences") };
    assert!(dot(cat, kitten) > 0.5 && dot(cat, prices) < 0.2);
}

#[cfg(feature = "download")]
#[test]
fn a_download_that_breaks_off_leaves_no_file() {
    use std::io::{BufRead, BufReader, Write};

    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", server.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut client, _) = server.accept().unwrap();
        BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
        client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\n{").unwrap();
    });
    let cache = folder("cache");
    for (model, cause) in [("some/model", "main/config.json"), ("some/../model", "not a model's")] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_embed"));
        command.env("HF_ENDPOINT", &endpoint).env("XDG_CACHE_HOME", &cache);
        let output = command.args(["--model", model]).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains(cause), "{message}");
    }
    assert_eq!(fs::read_dir(cache.join("opscope-candle/some/model")).unwrap().count(), 0);
}

#[cfg(feature = "cuda")]
#[test]
fn every_kernel_has_an_owner() {
    for Run { report, .. } in &*RUNS {
        assert_eq!(report.gpu.as_ref().unwrap().unattributed_ns, 0);
        assert!(report.row("linear").unwrap().gpu_self_ns > Some(0));
    }
}

/// A model of two small layers, and a vocabulary of two words.
fn save_small_model(folder: &Path) {
    let config = json!({
        "vocab_size": 3, "hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2,
        "intermediate_size": 16, "hidden_act": "gelu", "hidden_dropout_prob": 0.0,
        "max_position_embeddings": 4, "type_vocab_size": 2, "initializer_range": 0.02,
        "layer_norm_eps": 1e-12, "pad_token_id": 0,
    });
    let tokenizer = json!({
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": {"?": 0, "cat": 1, "dog": 2}, "unk_token": "?"},
    });
    fs::write(folder.join("config.json"), config.to_string()).unwrap();
    fs::write(folder.join("tokenizer.json"), tokenizer.to_string()).unwrap();
    let parameters = VarMap::new();
    let weights = VarBuilder::from_varmap(&parameters, DType::F32, &Device::Cpu);
    BertModel::load(weights, &serde_json::from_value(config).unwrap()).unwrap();
    parameters.save(folder.join("model.safetensors")).unwrap();
}

#[test]
fn a_model_loads_from_a_folder_and_padding_changes_nothing() {
    let folder = folder("small");
    save_small_model(&folder);
    let (alone, printed) = succeed(&folder, &["--model=.", "cat"]);
    assert!(printed.contains("layer[1]") && !printed.contains("layer[2]"), "{printed}");
    let (padded, _) = succeed(&folder, &["--model=.", "cat", "dog dog cat dog cat dog"]);
    assert!(dot(&alone[0], &padded[0]) > 0.9999);
}

#[test]
fn a_broken_model_is_an_error_that_names_the_file() {
    let fails_naming = |folder: &Path, model: &str, name: &str| {
        let output = embed(folder, &["--model", model]);
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && message.contains(name), "{message}");
    };
    for file in ["config.json", "tokenizer.json", "model.safetensors"] {
        let folder = folder("broken");
        save_small_model(&folder);
        fs::write(folder.join(file), "nonsense").unwrap();
        fails_naming(&folder, ".", file);
        fs::remove_file(folder.join(file)).unwrap();
        fails_naming(&folder, ".", file);
        fails_naming(&folder, "./absent", "./absent is not a folder");
    }
}

#[test]
fn both_forms_of_the_custom_operator_normalize() {
    let (values, expected) = ([3.0_f32, 4.0, 0.0, 0.0], [0.6_f32, 0.8, 0.0, 0.0]);
    let matrix = Tensor::from_slice(&values, (2, 2), &Device::Cpu).unwrap();
    let normalized = matrix.apply_op1_no_bwd(&Normalize).unwrap();
    assert_eq!(normalized.to_vec2::<f32>().unwrap().concat(), expected);
    let (storage, layout) = (CpuStorage::F32(values.into()), Layout::contiguous((2, 2)));
    let normalized = normalize_with_kernels(&storage, &layout).unwrap();
    assert_eq!(normalized.as_slice::<f32>().unwrap(), expected);
}
