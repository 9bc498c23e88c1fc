//! The first GPU, through the CUDA driver, with a kernel that runs for as long as it is told.
//!
//! The declarations are our own, because one binary must work with every driver from CUDA 11.8 on,
//! and cudarc is built for one version. Nothing is released, since the process ends after its checks.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::ptr::{from_mut, null, null_mut};

use anyhow::{Context, Result, bail};
use libloading::Library;

const NO_DEVICE: u32 = 100;
/// The library is the toolkit's stub, which is only for linking.
const STUB_LIBRARY: u32 = 34;
const THREAD_LOCAL_CAPTURE: u32 = 1;

/// A context, a module, a function, a stream or a graph.
type Handle = *mut c_void;

/// Declares the driver's functions. Each gives a status.
macro_rules! functions {
    ($($name:ident($($parameter:ty),*);)*) => {
        #[allow(non_snake_case)]
        struct Driver {
            $($name: unsafe extern "C" fn($($parameter),*) -> u32,)*
        }

        impl Driver {
            fn find(library: &ManuallyDrop<Library>) -> Result<Self> {
                // SAFETY: the signatures are those of NVIDIA's headers, and the library is never unloaded.
                Ok(Self { $($name: *unsafe { library.get(stringify!($name)) }
                    .context(concat!("the driver has no ", stringify!($name)))?,)* })
            }
        }
    };
}

functions! {
    cuInit(u32);
    cuGetErrorName(u32, *mut *const c_char);
    cuDriverGetVersion(*mut c_int);
    cuDeviceGet(*mut c_int, c_int);
    cuDeviceGetName(*mut c_char, c_int, c_int);
    cuDevicePrimaryCtxRetain(*mut Handle, c_int);
    cuCtxSetCurrent(Handle);
    cuModuleLoadData(*mut Handle, *const c_void);
    cuModuleGetFunction(*mut Handle, Handle, *const c_char);
    cuStreamCreate(*mut Handle, u32);
    cuStreamSynchronize(Handle);
    cuLaunchKernel(Handle, u32, u32, u32, u32, u32, u32, u32, Handle, *mut *mut c_void, *mut *mut c_void);
    cuMemAlloc_v2(*mut u64, usize);
    cuMemFree_v2(u64);
    cuStreamBeginCapture_v2(Handle, u32);
    cuStreamEndCapture(Handle, *mut Handle);
    cuGraphInstantiateWithFlags(*mut Handle, Handle, u64);
    cuGraphLaunch(Handle, Handle);
}

/// Calls a function, and gives an error that names it if it fails.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr),*)) => {
        $driver.check(stringify!($name), ($driver.$name)($($argument),*))
    };
}

impl Driver {
    fn check(&self, function: &str, status: u32) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let mut name = null();
        // SAFETY: the call sets `name` to a static string, or to null.
        let name = unsafe {
            (self.cuGetErrorName)(status, &mut name);
            if name.is_null() { c"an error" } else { CStr::from_ptr(name) }
        };
        bail!("{function} gave {} ({status})", name.to_string_lossy())
    }
}

pub struct Gpu {
    driver: Driver,
    /// Its model, and the driver's version.
    pub description: String,
    spin: Handle,
    stream: Handle,
}

/// A graph that is ready to be replayed.
pub struct Graph(Handle);

pub enum Found {
    Gpu(Box<Gpu>),
    /// There is no GPU, for this reason.
    Nothing(&'static str),
}

impl Gpu {
    pub fn open() -> Result<Found> {
        // SAFETY: NVIDIA's driver may be loaded on any thread.
        let Ok(library) = (unsafe { Library::new("libcuda.so.1") }) else {
            return Ok(Found::Nothing("there is no NVIDIA driver"));
        };
        let driver = Driver::find(&ManuallyDrop::new(library))?;
        // SAFETY: it takes no pointer.
        match unsafe { (driver.cuInit)(0) } {
            NO_DEVICE => return Ok(Found::Nothing("the NVIDIA driver sees no GPU")),
            STUB_LIBRARY => return Ok(Found::Nothing("libcuda.so.1 is only the toolkit's stub")),
            status => driver.check("cuInit", status)?,
        }
        let (mut version, mut device, mut name) = (0, 0, [0_u8; 256]);
        let [mut context, mut module, mut spin, mut stream] = [null_mut(); 4];
        let code = concat!(include_str!("spin.ptx"), "\0");
        // SAFETY: the outputs are writable, the texts end in zeros, and each handle is the driver's own.
        unsafe {
            call!(driver, cuDriverGetVersion(&mut version))?;
            call!(driver, cuDeviceGet(&mut device, 0))?;
            call!(driver, cuDeviceGetName(name.as_mut_ptr().cast(), 255, device))?;
            call!(driver, cuDevicePrimaryCtxRetain(&mut context, device))?;
            call!(driver, cuCtxSetCurrent(context))?;
            call!(driver, cuModuleLoadData(&mut module, code.as_ptr().cast()))?;
            call!(driver, cuModuleGetFunction(&mut spin, module, c"spin".as_ptr()))?;
            call!(driver, cuStreamCreate(&mut stream, 0))?;
        }
        let name = CStr::from_bytes_until_nul(&name)?.to_string_lossy();
        let description =
            format!("{name}, with a driver for CUDA {}.{}", version / 1000, version % 1000 / 10);
        Ok(Found::Gpu(Box::new(Self { driver, description, spin, stream })))
    }

    pub fn launch(&self, mut ns: u64) -> Result<()> {
        let mut parameters = [from_mut(&mut ns).cast()];
        let (Self { driver, spin, stream, .. }, parameters) = (self, parameters.as_mut_ptr());
        // SAFETY: the kernel takes one u64, and touches no memory.
        unsafe {
            call!(
                driver,
                cuLaunchKernel(*spin, 1, 1, 1, 1, 1, 1, 0, *stream, parameters, null_mut())
            )
        }
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is never destroyed.
        unsafe { call!(self.driver, cuStreamSynchronize(self.stream)) }
    }

    /// Runs `work` while a block of so many bytes is allocated.
    pub fn with_block<R>(&self, bytes: usize, work: impl FnOnce() -> R) -> Result<R> {
        let mut address = 0;
        // SAFETY: `address` is writable.
        unsafe { call!(self.driver, cuMemAlloc_v2(&mut address, bytes)) }?;
        let result = work();
        // SAFETY: the block is ours, and nothing has used it.
        unsafe { call!(self.driver, cuMemFree_v2(address)) }.map(|()| result)
    }

    pub fn capture(&self, launches: impl FnOnce() -> Result<()>) -> Result<Graph> {
        let [mut graph, mut ready] = [null_mut(); 2];
        // SAFETY: the outputs are writable, and each handle is the driver's own.
        unsafe {
            call!(self.driver, cuStreamBeginCapture_v2(self.stream, THREAD_LOCAL_CAPTURE))?;
            let launched = launches();
            launched.and(call!(self.driver, cuStreamEndCapture(self.stream, &mut graph)))?;
            call!(self.driver, cuGraphInstantiateWithFlags(&mut ready, graph, 0))?;
        }
        Ok(Graph(ready))
    }

    pub fn replay(&self, graph: &Graph) -> Result<()> {
        // SAFETY: neither the graph nor the stream is ever destroyed.
        unsafe { call!(self.driver, cuGraphLaunch(graph.0, self.stream)) }
    }
}
