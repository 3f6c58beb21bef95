//! Job objects, the loader's lock and the end of a process.

use std::cell::RefCell;
use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{ptr, thread};

use gleaner::Request;
use gleaner_core::os::committed_memory;
use windows_sys::Win32::Foundation::FARPROC;
use windows_sys::Win32::System::JobObjects::*;
use windows_sys::Win32::System::LibraryLoader::{GetModuleHandleA, GetProcAddress};
use windows_sys::Win32::System::Memory::{PAGE_EXECUTE_READWRITE, VirtualProtect};
use windows_sys::Win32::System::Threading::GetCurrentProcess;

use crate::*;

const JOB_LIMIT: usize = 200 * MIB;

fn find(library: &CStr, name: &CStr) -> FARPROC {
    // SAFETY: both names end in a zero.
    unsafe { GetProcAddress(GetModuleHandleA(library.as_ptr().cast()), name.as_ptr().cast()) }
}

fn is_wine() -> bool {
    find(c"ntdll", c"wine_get_version").is_some()
}

fn job_limits() -> JOBOBJECT_EXTENDED_LIMIT_INFORMATION {
    let mut limits =
        JOBOBJECT_EXTENDED_LIMIT_INFORMATION { ProcessMemoryLimit: JOB_LIMIT, ..Default::default() };
    limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_PROCESS_MEMORY;
    limits
}

/// Puts this process in a job with a limit on its memory.
///
/// Wine accepts the limit, and neither reports nor enforces it. There the call that reports it is replaced.
fn enter_job() {
    unsafe extern "system" fn report(
        _: *mut c_void,
        class: i32,
        answer: *mut c_void,
        _: u32,
        _: *mut u32,
    ) -> i32 {
        let is_known = class == JobObjectExtendedLimitInformation;
        // SAFETY: that is the struct for this class.
        is_known
            .then(|| unsafe { answer.cast::<JOBOBJECT_EXTENDED_LIMIT_INFORMATION>().write(job_limits()) });
        is_known.into()
    }
    let (limits, class) = (job_limits(), JobObjectExtendedLimitInformation);
    // SAFETY: the struct is the one for its class. The jump is written over a function that no other thread is in.
    unsafe {
        let job = CreateJobObjectW(ptr::null(), ptr::null());
        assert_ne!(
            SetInformationJobObject(job, class, (&raw const limits).cast(), size_of_val(&limits) as u32),
            0
        );
        assert_ne!(AssignProcessToJobObject(job, GetCurrentProcess()), 0);
        if is_wine() {
            let code = find(c"kernel32", c"QueryInformationJobObject").unwrap() as *mut u8;
            // mov rax, report; jmp rax
            let jump =
                [&[0x48, 0xb8][..], &(report as *const ()).addr().to_le_bytes(), &[0xff, 0xe0]].concat();
            assert_ne!(VirtualProtect(code.cast(), jump.len(), PAGE_EXECUTE_READWRITE, &mut 0), 0);
            code.copy_from(jump.as_ptr(), jump.len());
        }
    }
}

#[test]
fn a_heap_stops_short_of_its_jobs_limit_and_recovers() {
    alone(|| {
        let earlier = Heap::new(options().heap(gleaner::Bytes::gib(1))).unwrap();
        enter_job();
        let later = Heap::new(options()).unwrap();
        assert!(later.limit().get() < JOB_LIMIT);
        drop(later);
        let fill = |m: &mut Mutator| {
            let mut kept = m.root(Vec::<Gc<[u8]>>::new());
            let error = loop {
                match m.reserve(5000) {
                    Ok(()) => kept.get_mut(m).push(m.alloc_slice_fill(4000, 1).unwrap()),
                    Err(error) => break error.to_string(),
                }
            };
            let (held, committed) = (kept.get(m).len() * 4000, committed_memory());
            assert!(error.contains("the job object's memory limit of 200.0 MiB"), "{error}");
            assert!(held > JOB_LIMIT / 2 && held < JOB_LIMIT, "{held} bytes, with {committed} committed");
        };
        earlier.attach(|m| (0..2).for_each(|_| (fill(m), m.release_memory()).0)).unwrap();
    });
}

/// Does all that a heap's threads help with, as it is dropped.
struct UsesHeaps(Option<Heap>);

static HAS_USED_HEAPS: AtomicBool = AtomicBool::new(false);

impl Drop for UsesHeaps {
    fn drop(&mut self) {
        drop(self.0.take());
        with(options(), |m| {
            let lists = big_lists(m);
            m.collect(Request::Concurrent);
            m.idle(Duration::from_secs(100));
            assert_intact(m, &lists);
        });
        HAS_USED_HEAPS.store(true, Relaxed);
    }
}

thread_local! {
    static AT_THE_END: RefCell<Option<UsesHeaps>> = const { RefCell::new(None) };
    static KEPT: RefCell<Option<(Lists, Heap)>> = const { RefCell::new(None) };
}

/// A heap whose threads are marking.
fn busy_heap(options: Options) -> (Lists, Heap) {
    let heap = Heap::new(options).unwrap();
    let lists = heap.attach(|m| (big_lists(m), m.collect(Request::Concurrent)).0).unwrap();
    (lists, heap)
}

/// Such a destructor runs under the loader's lock, so no thread can start or end meanwhile.
#[test]
fn a_thread_locals_destructor_may_drop_a_heap_and_use_another() {
    alone(|| {
        let thread = thread::spawn(|| AT_THE_END.set(Some(UsesHeaps(Some(busy_heap(options()).1)))));
        eventually(|| HAS_USED_HEAPS.load(Relaxed));
        thread.join().unwrap();
    });
}

/// The system ends the marker wherever it is, and only then are thread-local variables dropped.
#[test]
fn exiting_in_the_middle_of_a_cycle_does_not_hang_and_finishes_the_recording() {
    const MARK: &str = "GLEANER_TEST_RECORDING";
    if let Some(file) = std::env::var_os(MARK) {
        KEPT.set(Some(busy_heap(options().record(file))));
        if is_wine() {
            // SAFETY: no other thread is exiting. Wine 8 tells only DLLs of Rust's `exit`, which skips `atexit`.
            unsafe { libc::exit(42) }
        }
        std::process::exit(42);
    }
    let file = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("recording-at-exit.json");
    for _ in 0..3 {
        _ = std::fs::remove_file(&file);
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([thread::current().name().unwrap(), "--exact"]).env(MARK, &file);
        assert_eq!(command.output().unwrap().status.code(), Some(42));
        let recording = std::fs::read_to_string(&file).unwrap();
        assert!(recording.contains("gc.pause") && recording.trim_end().ends_with(']'), "{recording}");
    }
}
