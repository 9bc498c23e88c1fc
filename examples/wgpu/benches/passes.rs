//! What timing adds to a compute pass, under opscope and under wgpu-profiler, and opscope's memory over a long run.
//!
//! wgpu-profiler needs wgpu 30, so each tool is compared with plain passes on its own version. The passes are empty, and a
//! batch is timed from its first encoding until its times have been read. The four take turns in shuffled order.

use std::time::Instant;

use opscope::wgpu::Gpu;
use opscope::{Config, profile_scope};
use opscope_wgpu::Result;
use wgpu_profiler::GpuProfiler;

const ROUNDS: usize = 301;
const PASSES_IN_A_TURN: usize = 200;

fn plain(gpu: &Gpu, passes: usize) {
    let mut encoder = gpu.device().create_command_encoder(&Default::default());
    for _ in 0..passes {
        encoder.begin_compute_pass(&wgpu::ComputePassDescriptor {
            label: Some("pass"),
            timestamp_writes: None,
        });
    }
    gpu.queue().submit([encoder.finish()]);
    gpu.device().poll(wgpu::PollType::wait_indefinitely()).expect("the device lives");
}

fn with_opscope(gpu: &Gpu, passes: usize) {
    let mut encoder = gpu.create_command_encoder(&Default::default());
    for _ in 0..passes {
        profile_scope!("operator");
        encoder.compute_pass("pass");
    }
    gpu.submit([encoder.finish()]);
    gpu.poll(wgpu::PollType::wait_indefinitely()).expect("the device lives");
}

struct Peer {
    device: wgpu30::Device,
    queue: wgpu30::Queue,
    profiler: GpuProfiler,
}

impl Peer {
    fn new() -> Result<Self> {
        let instance = wgpu30::Instance::new(
            wgpu30::InstanceDescriptor::new_without_display_handle_from_env(),
        );
        let adapter = wgpu30::util::initialize_adapter_from_env_or_default(&instance, None);
        let required_features = wgpu30::Features::TIMESTAMP_QUERY;
        let descriptor = wgpu30::DeviceDescriptor { required_features, ..Default::default() };
        let (device, queue) =
            pollster::block_on(pollster::block_on(adapter)?.request_device(&descriptor))?;
        let settings =
            wgpu_profiler::GpuProfilerSettings { enable_debug_groups: false, ..Default::default() };
        Ok(Self { profiler: GpuProfiler::new(&device, settings)?, device, queue })
    }

    fn plain(&self, passes: usize) {
        let mut encoder = self.device.create_command_encoder(&Default::default());
        for _ in 0..passes {
            encoder.begin_compute_pass(&wgpu30::ComputePassDescriptor {
                label: Some("pass"),
                timestamp_writes: None,
            });
        }
        self.queue.submit([encoder.finish()]);
        self.device.poll(wgpu30::PollType::wait_indefinitely()).expect("the device lives");
    }

    fn timed(&mut self, passes: usize) {
        let mut encoder = self.device.create_command_encoder(&Default::default());
        for _ in 0..passes {
            let query = self.profiler.begin_pass_query("pass", &mut encoder);
            let timestamp_writes = query.compute_pass_timestamp_writes();
            encoder.begin_compute_pass(&wgpu30::ComputePassDescriptor {
                label: Some("pass"),
                timestamp_writes,
            });
            self.profiler.end_query(&mut encoder, query);
        }
        self.profiler.resolve_queries(&mut encoder);
        self.queue.submit([encoder.finish()]);
        self.profiler.end_frame().expect("every query has ended");
        self.device.poll(wgpu30::PollType::wait_indefinitely()).expect("the device lives");
        let times = self.profiler.process_finished_frame(self.queue.get_timestamp_period());
        assert_eq!(times.map(|it| it.len()), Some(passes));
    }
}

fn quartiles(mut values: Vec<f64>) -> String {
    values.sort_by(f64::total_cmp);
    let [low, median, high] = [1, 2, 3].map(|quarter| values[values.len() * quarter / 4]);
    format!("{median:.2} ({low:.2} to {high:.2})")
}

fn print_costs(gpu: &Gpu, peer: &mut Peer, passes: usize) {
    let mut rounds = Vec::new();
    let mut order = [0, 1, 2, 3];
    for _ in 0..ROUNDS {
        let mut micros = [0.0; 4];
        fastrand::shuffle(&mut order);
        for tool in order {
            let began = Instant::now();
            for _ in 0..PASSES_IN_A_TURN / passes {
                match tool {
                    0 => plain(gpu, passes),
                    1 => with_opscope(gpu, passes),
                    2 => peer.plain(passes),
                    _ => peer.timed(passes),
                }
            }
            micros[tool] = began.elapsed().as_secs_f64() * 1e6 / PASSES_IN_A_TURN as f64;
        }
        rounds.push(micros);
    }
    let of = |figure: fn(&[f64; 4]) -> f64| quartiles(rounds.iter().map(figure).collect());
    println!(
        "{passes} in a submission, µs for each pass: plain {} and {}",
        of(|it| it[0]),
        of(|it| it[2])
    );
    println!(
        "  opscope adds {}, and wgpu-profiler {}",
        of(|it| it[1] - it[0]),
        of(|it| it[3] - it[2])
    );
}

fn main() -> Result<()> {
    fastrand::seed(0);
    let adapter = opscope_wgpu::adapter()?;
    println!("{}", adapter.get_info().name);
    let (device, queue) = opscope_wgpu::device(&adapter, Gpu::features(&adapter))?;
    let gpu = Gpu::new(&device, &queue);
    let folder = tempfile::tempdir()?;
    let profiler = Config::new().trace(folder.path().join("trace.opscope")).start()?;
    // This gives the report a line for the host, which has the resident size.
    opscope::memory::Pool::new(opscope::memory::Device::Host).allocated(1, 1, 1, false);
    for batch in 1..=10_000 {
        with_opscope(&gpu, PASSES_IN_A_TURN);
        if batch == 1000 || batch == 10_000 {
            let resident = opscope::memory::snapshot().devices[0].resident_bytes.unwrap_or(0);
            let mib = resident as f64 / f64::from(1 << 20);
            println!("resident after {} passes: {mib:.1} MiB", batch * PASSES_IN_A_TURN);
        }
    }
    let mut peer = Peer::new()?;
    for passes in [PASSES_IN_A_TURN, 1] {
        print_costs(&gpu, &mut peer, passes);
    }
    let lost = profiler.finish()?.lost;
    assert_eq!(lost, Default::default());
    Ok(())
}
