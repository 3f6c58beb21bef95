//! The machine's memory, the process's share of it, and the limits of the job object that the process is in.
//!
//! The machine's commit limit is not followed, since the paging file may grow. Nor are the other processes of a job
//! or the jobs around it, of which Windows says nothing. Each of those refuses memory, and never kills.

use std::ptr;

use windows_sys::Win32::System::JobObjects::{
    JOB_OBJECT_CPU_RATE_CONTROL_ENABLE, JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP, JOB_OBJECT_LIMIT_JOB_MEMORY,
    JOB_OBJECT_LIMIT_PROCESS_MEMORY, JOB_OBJECT_LIMIT_WORKINGSET, JOBOBJECT_EXTENDED_LIMIT_INFORMATION,
    JOBOBJECTINFOCLASS, JobObjectCpuRateControlInformation, JobObjectExtendedLimitInformation,
    QueryInformationJobObject,
};
use windows_sys::Win32::System::ProcessStatus::{K32GetProcessMemoryInfo, PROCESS_MEMORY_COUNTERS};
use windows_sys::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, GetProcessAffinityMask};

use super::SavedErrno;
use crate::os::{Limit, LimitKind};
use crate::units::Bytes;

pub(crate) const MEMORY_REMEDY: &str = "enlarge the paging file or the limit of the process's job object";

/// The machine's memory.
pub fn machine_memory() -> Bytes {
    let mut status = MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>() as u32, ..Default::default() };
    // SAFETY: the struct is a valid place for the result, and its length is set as the call asks.
    unsafe { GlobalMemoryStatusEx(&mut status) };
    Bytes::new(status.ullTotalPhys as usize)
}

/// `PagefileUsage` among them is the committed memory.
pub(super) fn process_counters() -> Option<PROCESS_MEMORY_COUNTERS> {
    let (mut counters, size) = (PROCESS_MEMORY_COUNTERS::default(), size_of::<PROCESS_MEMORY_COUNTERS>());
    // SAFETY: the place for the result has the size that is given.
    (unsafe { K32GetProcessMemoryInfo(GetCurrentProcess(), &mut counters, size as u32) } != 0)
        .then_some(counters)
}

/// The process's resident memory now.
pub fn resident_memory() -> Option<Bytes> {
    Some(Bytes::new(process_counters()?.WorkingSetSize))
}

/// The most resident memory that the process has had.
pub fn peak_resident_memory() -> Bytes {
    Bytes::new(process_counters().map_or(0, |counters| counters.PeakWorkingSetSize))
}

/// What the process's innermost job says, if it is in one.
///
/// # Safety
/// `T` must have the layout that `class` is answered in.
unsafe fn ask_job<T: Default>(class: JOBOBJECTINFOCLASS) -> Option<T> {
    let (_errno, mut answer) = (SavedErrno::new(), T::default());
    let (place, size) = ((&raw mut answer).cast(), size_of::<T>() as u32);
    // SAFETY: no more than `size` bytes are written, and the caller vouches that they are a `T`.
    (unsafe { QueryInformationJobObject(ptr::null_mut(), class, place, size, ptr::null_mut()) } != 0)
        .then_some(answer)
}

/// Visits each limit, and returns false if there is no telling what they are.
pub fn for_each_limit(visit: &mut dyn FnMut(Limit)) -> bool {
    // SAFETY: that is the struct for this class.
    let job = unsafe { ask_job::<JOBOBJECT_EXTENDED_LIMIT_INFORMATION>(JobObjectExtendedLimitInformation) };
    let Some(job) = job.filter(|job| job.BasicLimitInformation.LimitFlags != 0) else { return true };
    let Some(used) = process_counters() else { return false };
    let basic = job.BasicLimitInformation;
    for (flag, kind, size, used) in [
        (JOB_OBJECT_LIMIT_PROCESS_MEMORY, LimitKind::Job, job.ProcessMemoryLimit, used.PagefileUsage),
        (JOB_OBJECT_LIMIT_JOB_MEMORY, LimitKind::Job, job.JobMemoryLimit, used.PagefileUsage),
        (JOB_OBJECT_LIMIT_WORKINGSET, LimitKind::Throttle, basic.MaximumWorkingSetSize, used.WorkingSetSize),
    ] {
        if basic.LimitFlags & flag != 0 {
            visit(Limit { kind, size: Bytes::new(size), used: Bytes::new(used) });
        }
    }
    true
}

/// How many of the machine's `cpus` the process's affinity mask and its job's cap on time leave it.
pub(in crate::os) fn cpu_limit(cpus: usize) -> usize {
    const CAPPED: u32 = JOB_OBJECT_CPU_RATE_CONTROL_ENABLE | JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP;
    /// A rate is in these parts of the whole machine.
    const PARTS: usize = 10_000;
    let (mut own, mut all) = (0, 0);
    // SAFETY: both masks are valid places for the results. The answer about the rate is its flags and then the rate.
    let rate = unsafe {
        GetProcessAffinityMask(GetCurrentProcess(), &mut own, &mut all);
        ask_job::<[u32; 2]>(JobObjectCpuRateControlInformation)
    };
    let by_rate = rate
        .filter(|[flags, _]| flags & CAPPED == CAPPED)
        .map(|[_, rate]| (cpus * rate as usize).div_ceil(PARTS));
    // The mask is empty if the process has threads in several groups of processors.
    [by_rate.unwrap_or(0), own.count_ones() as usize]
        .into_iter()
        .filter(|&count| count > 0)
        .fold(cpus, usize::min)
}
