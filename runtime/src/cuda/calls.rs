//! The driver calls that are watched, by CUPTI's ids, which no version has changed.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Call {
    /// A kernel, a memset, or a copy within the devices.
    Launch,
    /// A copy that may have the host's memory at one end. Unless that is pinned, even the call that is
    /// named asynchronous can block until the stream's earlier work has ended.
    HostCopy,
    /// A wait for a stream, an event or a context.
    Synchronize,
    LaunchGraph,
    BeginCapture,
    EndCapture,
    /// The parameters begin with a place for the address, and the size.
    Allocate,
    /// An allocation in a stream's order. Such memory belongs to no context.
    AllocateOrdered,
    AllocateFromPool,
    /// These three give a pool: a new one, a device's, or that of a location.
    CreatePool,
    GetDevicesPool,
    GetLocationsPool,
    DestroyPool,
    AllocatePinned,
    AllocatePitched,
    CreateArray,
    CreateArray3d,
    CreateMipmaps,
    /// Virtual memory is counted when it is mapped, but this is the call that fails when memory runs out.
    CreatePhysical,
    /// It gives a handle for memory that is counted elsewhere.
    CreateAlias,
    RetainHandle,
    ReleaseHandle,
    Map,
    Unmap,
    /// The parameters begin with the address or the handle.
    Free,
}

impl Call {
    /// What is given back counts at the call's entry, before another thread can be given the same address or handle.
    pub(super) fn gives_back(self) -> bool {
        matches!(self, Self::Free | Self::Unmap | Self::ReleaseHandle | Self::DestroyPool)
    }

    pub(super) fn is_for_memory(self) -> bool {
        !matches!(
            self,
            Self::Launch
                | Self::HostCopy
                | Self::Synchronize
                | Self::LaunchGraph
                | Self::BeginCapture
                | Self::EndCapture
        )
    }
}

macro_rules! calls {
    ($($call:ident { $($name:ident = $id:literal,)* })*) => {
        pub(super) const CALLS: &[(u32, &str, Call)] = &[$($(($id, stringify!($name), Call::$call),)*)*];

        pub(super) fn call(id: u32) -> Option<Call> {
            match id {
                $($($id)|* => Some(Call::$call),)*
                _ => None,
            }
        }
    };
}

// CUPTI gives a record the correlation id of the last call that was watched. So every call that can cause a record
// must be listed here.
calls! {
    Launch {
        cuLaunch = 115, cuLaunchGrid = 116, cuLaunchGridAsync = 117, cuLaunchKernel = 307,
        cuLaunchKernel_ptsz = 442, cuLaunchCooperativeKernel = 477,
        cuLaunchCooperativeKernel_ptsz = 478, cuLaunchCooperativeKernelMultiDevice = 480,
        cuLaunchKernelEx = 652, cuLaunchKernelEx_ptsz = 653,
    }
    Launch {
        cuMemsetD8Async = 216, cuMemsetD16Async = 218, cuMemsetD32Async = 220,
        cuMemsetD2D8Async = 222, cuMemsetD2D16Async = 224, cuMemsetD2D32Async = 226,
        cuMemsetD8_v2 = 249, cuMemsetD16_v2 = 250, cuMemsetD32_v2 = 251, cuMemsetD2D8_v2 = 252,
        cuMemsetD2D16_v2 = 253, cuMemsetD2D32_v2 = 254, cuMemcpyDtoD_v2 = 280,
        cuMemcpyDtoDAsync_v2 = 281, cuMemcpyAtoD_v2 = 284, cuMemcpyDtoA_v2 = 285,
        cuMemcpyAtoA_v2 = 286, cuMemcpyPeer = 318, cuMemcpyPeerAsync = 319, cuMemcpy3DPeer = 320,
        cuMemcpy3DPeerAsync = 321, cuMemcpyDtoD_v2_ptds = 399, cuMemcpyDtoA_v2_ptds = 400,
        cuMemcpyAtoD_v2_ptds = 401, cuMemcpyAtoA_v2_ptds = 404, cuMemcpyPeer_ptds = 409,
        cuMemcpy3DPeer_ptds = 410, cuMemsetD8_v2_ptds = 411, cuMemsetD16_v2_ptds = 412,
        cuMemsetD32_v2_ptds = 413, cuMemsetD2D8_v2_ptds = 414, cuMemsetD2D16_v2_ptds = 415,
        cuMemsetD2D32_v2_ptds = 416, cuMemcpyDtoDAsync_v2_ptsz = 423, cuMemcpyPeerAsync_ptsz = 426,
        cuMemcpy3DPeerAsync_ptsz = 427, cuMemsetD8Async_ptsz = 428, cuMemsetD16Async_ptsz = 429,
        cuMemsetD32Async_ptsz = 430, cuMemsetD2D8Async_ptsz = 431, cuMemsetD2D16Async_ptsz = 432,
        cuMemsetD2D32Async_ptsz = 433,
    }
    HostCopy {
        cuMemcpyHtoD_v2 = 276, cuMemcpyHtoDAsync_v2 = 277, cuMemcpyDtoH_v2 = 278,
        cuMemcpyDtoHAsync_v2 = 279, cuMemcpyAtoH_v2 = 282, cuMemcpyAtoHAsync_v2 = 283,
        cuMemcpy2D_v2 = 287, cuMemcpy2DUnaligned_v2 = 288, cuMemcpy2DAsync_v2 = 289,
        cuMemcpy3D_v2 = 290, cuMemcpy3DAsync_v2 = 291, cuMemcpyHtoA_v2 = 292,
        cuMemcpyHtoAAsync_v2 = 293, cuMemcpy = 305, cuMemcpyAsync = 306, cuMemcpyHtoD_v2_ptds = 397,
        cuMemcpyDtoH_v2_ptds = 398, cuMemcpyHtoA_v2_ptds = 402, cuMemcpyAtoH_v2_ptds = 403,
        cuMemcpy2D_v2_ptds = 405, cuMemcpy2DUnaligned_v2_ptds = 406, cuMemcpy3D_v2_ptds = 407,
        cuMemcpy_ptds = 408, cuMemcpyAsync_ptsz = 418, cuMemcpyHtoAAsync_v2_ptsz = 419,
        cuMemcpyAtoHAsync_v2_ptsz = 420, cuMemcpyHtoDAsync_v2_ptsz = 421,
        cuMemcpyDtoHAsync_v2_ptsz = 422, cuMemcpy2DAsync_v2_ptsz = 424,
        cuMemcpy3DAsync_v2_ptsz = 425, cuMemcpyBatchAsync = 776, cuMemcpyBatchAsync_ptsz = 777,
        cuMemcpy3DBatchAsync = 778, cuMemcpy3DBatchAsync_ptsz = 779, cuMemcpyBatchAsync_v2 = 796,
        cuMemcpyBatchAsync_v2_ptsz = 797, cuMemcpy3DBatchAsync_v2 = 798,
        cuMemcpy3DBatchAsync_v2_ptsz = 799, cuMemcpyWithAttributesAsync = 837,
        cuMemcpyWithAttributesAsync_ptsz = 838, cuMemcpy3DWithAttributesAsync = 839,
        cuMemcpy3DWithAttributesAsync_ptsz = 840,
    }
    Synchronize {
        cuCtxSynchronize = 17, cuEventSynchronize = 121, cuStreamSynchronize = 126,
        cuStreamSynchronize_ptsz = 440, cuCtxSynchronize_v2 = 800,
    }
    LaunchGraph { cuGraphLaunch = 514, cuGraphLaunch_ptsz = 515, }
    BeginCapture {
        cuStreamBeginCapture = 495, cuStreamBeginCapture_ptsz = 496, cuStreamBeginCapture_v2 = 539,
        cuStreamBeginCapture_v2_ptsz = 540, cuStreamBeginCaptureToGraph = 720,
        cuStreamBeginCaptureToGraph_ptsz = 721, cuStreamBeginRecaptureToGraph = 846,
        cuStreamBeginRecaptureToGraph_ptsz = 847,
    }
    EndCapture { cuStreamEndCapture = 497, cuStreamEndCapture_ptsz = 498, }
    Allocate { cuMemAlloc_v2 = 243, cuMemAllocManaged = 371, }
    AllocateOrdered { cuMemAllocAsync = 598, cuMemAllocAsync_ptsz = 599, }
    AllocateFromPool { cuMemAllocFromPoolAsync = 611, cuMemAllocFromPoolAsync_ptsz = 612, }
    CreatePool { cuMemPoolCreate = 607, }
    GetDevicesPool { cuDeviceGetDefaultMemPool = 606, cuDeviceGetMemPool = 610, }
    GetLocationsPool { cuMemGetDefaultMemPool = 801, cuMemGetMemPool = 802, }
    DestroyPool { cuMemPoolDestroy = 608, }
    AllocatePitched { cuMemAllocPitch_v2 = 244, }
    AllocatePinned { cuMemHostAlloc = 39, cuMemAllocHost_v2 = 294, }
    CreateArray { cuArrayCreate_v2 = 272, }
    CreateArray3d { cuArray3DCreate_v2 = 274, }
    CreateMipmaps { cuMipmappedArrayCreate = 347, }
    CreatePhysical { cuMemCreate = 549, }
    CreateAlias { cuMemImportFromShareableHandle = 555, cuMulticastCreate = 706, }
    RetainHandle { cuMemRetainAllocationHandle = 565, }
    ReleaseHandle { cuMemRelease = 550, }
    Map { cuMemMap = 551, }
    Unmap { cuMemUnmap = 552, }
    Free {
        cuMemFreeHost = 38, cuArrayDestroy = 89, cuMemFree_v2 = 245, cuMipmappedArrayDestroy = 349,
        cuMemFreeAsync = 600, cuMemFreeAsync_ptsz = 601,
    }
}
