//! A small network on a GPU, run by the engine: kernel time for each operator, and an owner for
//! every byte. It writes `trace.json`.

mod device;
mod pool;

use std::sync::Arc;

use cudarc::driver::CudaSlice;
use device::Gpu;
use opscope::{Config, memory, profile_op, profile_scope};
use opscope_engine::{Engine, Kind, Op, Var};
use pool::{Buffer, Cache};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const BATCH: usize = 500;
const WIDTHS: [usize; 4] = [1024, 4096, 4096, 1000];

struct Model {
    gpu: Arc<Gpu>,
    cache: Cache,
    weights: Vec<Arc<CudaSlice<f32>>>,
}

fn random(count: usize, scale: f32) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(count as u64);
    (0..count).map(|_| scale * (random.f32() - 0.5)).collect()
}

impl Model {
    #[profile_op]
    fn load(gpu: Gpu) -> Result<Self> {
        let _tag = memory::tag("weights");
        let mut weights = Vec::new();
        for (layer, shape) in WIDTHS.windows(2).enumerate() {
            let weight = gpu.stream.clone_htod(&random(shape[0] * shape[1], 0.1))?;
            opscope::cudarc::name(&weight, &format!("layer{layer}"));
            weights.push(Arc::new(weight));
        }
        Ok(Self { cache: Cache::new(&gpu.stream), gpu: Arc::new(gpu), weights })
    }

    fn linear(&self, engine: &impl Engine, layer: usize, input: Var<Buffer>) -> Var<Buffer> {
        let (gpu, cache, weight) =
            (Arc::clone(&self.gpu), self.cache.clone(), Arc::clone(&self.weights[layer]));
        let (shape, output) =
            ([BATCH, WIDTHS[layer], WIDTHS[layer + 1]], Var::new(Buffer::default()));
        let op = Op::named("linear")
            .reads(&input)
            .writes(&output)
            .flops(2 * shape.iter().product::<usize>() as u64);
        let target = output.clone();
        engine.push(op.run(move |cx| {
            let mut result = cache.take(BATCH * shape[2])?;
            gpu.matmul(cx.read(&input)?.slice(), &weight, result.slice_mut(), shape)?;
            *cx.write(&target)? = result;
            Ok(())
        }));
        output
    }

    fn relu(&self, engine: &impl Engine, x: &Var<Buffer>) {
        let (gpu, x) = (Arc::clone(&self.gpu), x.clone());
        engine
            .push(Op::named("relu").writes(&x).run(move |cx| gpu.relu(cx.write(&x)?.slice_mut())));
    }

    /// A custom operator: its kernels show under `Softmax::exp` and `Softmax::normalize`.
    fn softmax(&self, engine: &impl Engine, x: &Var<Buffer>) {
        let (gpu, x) = (Arc::clone(&self.gpu), x.clone());
        engine.push(Op::custom("Softmax").writes(&x).run(move |cx| {
            for (name, kernel) in
                [("exp", Gpu::shifted_exp as fn(&_, &mut _, _) -> _), ("normalize", Gpu::normalize)]
            {
                let (gpu, x) = (Arc::clone(&gpu), x.clone());
                let shape = [BATCH, WIDTHS[3]];
                cx.push(
                    Op::named(name)
                        .writes(&x)
                        .run(move |cx| kernel(&gpu, cx.write(&x)?.slice_mut(), shape)),
                );
            }
            Ok(())
        }));
    }

    /// Gives the probabilities of each row of `input`.
    #[profile_op]
    fn forward(&self, engine: &impl Engine, input: &[f32]) -> Result<Vec<f32>> {
        let _tag = memory::tag("activations");
        let mut buffer = self.cache.take(input.len())?;
        self.gpu.stream.memcpy_htod(input, buffer.slice_mut())?;
        let mut x = Var::new(buffer);
        for layer in 0..self.weights.len() {
            x = self.linear(engine, layer, x);
            if layer + 1 < self.weights.len() {
                self.relu(engine, &x)
            } else {
                self.softmax(engine, &x)
            }
        }
        let (gpu, result) = (Arc::clone(&self.gpu), Var::new(Vec::new()));
        let target = result.clone();
        engine.push(Op::named("read_back").reads(&x).writes(&result).run(move |cx| {
            *cx.write(&target)? =
                gpu.stream.clone_dtoh(&cx.read(&x)?.slice().slice(..BATCH * WIDTHS[3]))?;
            Ok(())
        }));
        Ok(result.get(engine)?)
    }
}

fn main() -> Result<()> {
    if let Some(missing) = device::missing() {
        println!("This example needs {missing}, which this machine lacks.");
        return Ok(());
    }
    let profiler = Config::from_env()?.trace("trace.json").start()?;
    let (engine, model) = (Kind::from_env()?.start()?, Model::load(Gpu::open()?)?);
    let (input, mut probabilities) = (random(BATCH * WIDTHS[0], 2.0), Vec::new());
    for _ in 0..50 {
        profile_scope!("step");
        probabilities = model.forward(&engine, &input)?;
    }
    println!("{:#}", profiler.finish()?);
    println!(
        "The probabilities of a row add up to {:.4}.",
        probabilities.iter().sum::<f32>() / BATCH as f32
    );
    println!("To see trace.json, go to https://ui.perfetto.dev and choose \"Open trace file\".");
    Ok(())
}
