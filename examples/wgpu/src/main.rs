//! A small network in WGSL, run by the engine: device time for each operator, and an owner for every buffer.
//!
//! It follows the `OPSCOPE_*` variables, so `OPSCOPE_TRACE=trace.json` gives a trace.

mod pool;

use std::sync::Arc;

use opscope::wgpu::{Buffer, Gpu};
use opscope::{Config, memory, profile_op, profile_scope};
use opscope_engine::{Engine, Kind, Op, Var};
use opscope_wgpu::{Kernel, Result};
use pool::{Cache, Tensor};
use wgpu::util::DeviceExt;

const BATCH: usize = 64;
const WIDTH: usize = 256;
const LAYERS: usize = 3;
const STEPS: usize = 20;
const WORKGROUP_SIZE: usize = 64;
const TENSOR_BYTES: u64 = 4 * (BATCH * WIDTH) as u64;

struct Model {
    gpu: Gpu,
    cache: Cache,
    weights: Vec<Buffer>,
    staging: Buffer,
    matmul: Kernel,
    relu: Kernel,
    shifted_exp: Kernel,
    divide_by_sum: Kernel,
}

fn random(count: usize, seed: u64, scale: f32) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| scale * (random.f32() - 0.5)).collect()
}

impl Model {
    #[profile_op]
    fn load(gpu: Gpu) -> Arc<Self> {
        let staging = gpu.create_buffer(&wgpu::BufferDescriptor {
            label: Some("staging"),
            size: TENSOR_BYTES,
            usage: wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST,
            mapped_at_creation: false,
        });
        let _tag = memory::tag("weights");
        let weight = |layer: usize| {
            let buffer = gpu.device().create_buffer_init(&wgpu::util::BufferInitDescriptor {
                label: None,
                contents: bytemuck::cast_slice(&random(WIDTH * WIDTH, layer as u64, 0.3)),
                usage: wgpu::BufferUsages::STORAGE,
            });
            gpu.track(buffer, &format!("layer{layer}"))
        };
        let wgsl = format!("const WIDTH = {WIDTH}u;\n{}", include_str!("kernels.wgsl"));
        Arc::new(Self {
            cache: Cache::new(&gpu, TENSOR_BYTES),
            weights: (0..LAYERS).map(weight).collect(),
            staging,
            matmul: Kernel::new(&gpu, &wgsl, "matmul"),
            relu: Kernel::new(&gpu, &wgsl, "relu"),
            shifted_exp: Kernel::new(&gpu, &wgsl, "shifted_exp"),
            divide_by_sum: Kernel::new(&gpu, &wgsl, "divide_by_sum"),
            gpu,
        })
    }

    fn run(&self, kernel: &Kernel, buffers: &[&wgpu::Buffer], threads: usize) {
        let mut encoder = self.gpu.create_command_encoder(&Default::default());
        kernel.encode(&mut encoder, buffers, (threads / WORKGROUP_SIZE) as u32);
        self.gpu.submit([encoder.finish()]);
    }

    fn linear(self: &Arc<Self>, engine: &impl Engine, layer: usize, x: Var<Tensor>) -> Var<Tensor> {
        let model = Arc::clone(self);
        let output = Var::new(Tensor::default());
        let target = output.clone();
        let op = Op::named("linear").reads(&x).writes(&output);
        engine.push(op.flops((2 * BATCH * WIDTH * WIDTH) as u64).run(move |cx| {
            let y = model.cache.take();
            let x = cx.read(&x)?;
            let buffers = [y.buffer(), x.buffer(), &model.weights[layer]];
            model.run(&model.matmul, &buffers, BATCH * WIDTH);
            *cx.write(&target)? = y;
            Ok(())
        }));
        output
    }

    fn in_place(
        self: &Arc<Self>,
        engine: &impl Engine,
        name: &'static str,
        x: &Var<Tensor>,
        kernel: fn(&Self) -> (&Kernel, usize),
    ) {
        let model = Arc::clone(self);
        let x = x.clone();
        engine.push(Op::named(name).writes(&x).run(move |cx| {
            let (kernel, threads) = kernel(&model);
            model.run(kernel, &[cx.write(&x)?.buffer()], threads);
            Ok(())
        }));
    }

    /// A custom operator: its passes show under `Softmax::exp` and `Softmax::normalize`.
    fn softmax(self: &Arc<Self>, engine: &impl Engine, x: &Var<Tensor>) {
        let model = Arc::clone(self);
        let x = x.clone();
        engine.push(Op::custom("Softmax").writes(&x).run(move |cx| {
            model.in_place(cx, "exp", &x, |model| (&model.shifted_exp, BATCH));
            model.in_place(cx, "normalize", &x, |model| (&model.divide_by_sum, BATCH));
            Ok(())
        }));
    }

    fn read_back(&self, tensor: &Tensor) -> Result<Vec<f32>> {
        let mut encoder = self.gpu.create_command_encoder(&Default::default());
        encoder.copy_buffer_to_buffer(tensor.buffer(), 0, &self.staging, 0, TENSOR_BYTES);
        self.gpu.submit([encoder.finish()]);
        let values = bytemuck::cast_slice(&self.gpu.read_back(&self.staging)?).to_vec();
        self.staging.unmap();
        Ok(values)
    }

    /// Gives the probabilities of each row of `input`.
    #[profile_op]
    fn forward(self: &Arc<Self>, engine: &impl Engine, input: &[f32]) -> Result<Vec<f32>> {
        let _tag = memory::tag("activations");
        let tensor = self.cache.take();
        self.gpu.queue().write_buffer(tensor.buffer(), 0, bytemuck::cast_slice(input));
        let mut x = Var::new(tensor);
        for layer in 0..LAYERS {
            x = self.linear(engine, layer, x);
            if layer + 1 < LAYERS {
                self.in_place(engine, "relu", &x, |model| (&model.relu, BATCH * WIDTH));
            }
        }
        self.softmax(engine, &x);
        let model = Arc::clone(self);
        let result = Var::new(Vec::new());
        let target = result.clone();
        engine.push(Op::named("read_back").reads(&x).writes(&result).run(move |cx| {
            *cx.write(&target)? = model.read_back(&*cx.read(&x)?)?;
            Ok(())
        }));
        Ok(result.get(engine)?)
    }
}

fn main() -> Result<()> {
    let adapter = match opscope_wgpu::adapter() {
        Ok(adapter) => adapter,
        Err(error) => {
            println!("This example needs an adapter for wgpu, which this machine lacks: {error}");
            return Ok(());
        }
    };
    let (device, queue) = opscope_wgpu::device(&adapter, Gpu::features(&adapter))?;
    let profiler = Config::from_env()?.start()?;
    let engine = Kind::from_env()?.start()?;
    let model = Model::load(Gpu::new(&device, &queue));
    let input = random(BATCH * WIDTH, 7, 2.0);
    let mut probabilities = Vec::new();
    for _ in 0..STEPS {
        profile_scope!("step");
        probabilities = model.forward(&engine, &input)?;
        opscope::step();
    }
    println!("{:#}", profiler.finish()?);
    let sum = probabilities.iter().sum::<f32>() / BATCH as f32;
    println!("On {}, the probabilities of a row add up to {sum:.4}.", adapter.get_info().name);
    Ok(())
}
