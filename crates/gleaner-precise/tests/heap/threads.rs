//! Threads that misbehave, and forking.

use std::sync::{Mutex, mpsc};
use std::time::Duration;

use gleaner_precise::{Heap, Request, Runtime, Slots};

use crate::runtime::{options, start};
use crate::{aborts_saying, in_child};

#[test]
fn a_thread_that_does_not_stop_is_named_and_the_pause_goes_on() {
    let output = in_child(|| {
        let (mut m, _) = start::<u64>(options("heap=8m,safepoint-timeout=20ms"), 0);
        let (heap, (attached, is_attached), (finish, finished)) =
            (m.heap().clone(), mpsc::channel(), mpsc::channel::<()>());
        std::thread::scope(|scope| {
            let named = |name: &str| std::thread::Builder::new().name(name.into());
            let (heap, attached) = (&heap, &attached);
            let patient = move || heap.attach(Vec::new()).blocking(|| (attached.send(()), finished.recv()));
            named("patient").spawn_scoped(scope, patient).unwrap();
            let dawdler = || {
                let m = heap.attach(Vec::new());
                attached.send(()).unwrap();
                while !m.should_yield() {
                    std::thread::yield_now();
                }
                // The harness keeps standard error, so this waits long instead of waiting for the line.
                std::thread::sleep(Duration::from_secs(1));
            };
            named("the dawdler").spawn_scoped(scope, dawdler).unwrap();
            is_attached.iter().take(2).count();
            m.collect(Request::Young);
            drop(finish);
        });
    });
    let Some(output) = output else { return };
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && stderr.lines().count() == 1, "{stderr}");
    assert!(stderr.contains("thread `the dawdler` (id ") && stderr.contains("in 20ms"), "{stderr}");
}

#[test]
#[cfg(unix)] // Windows has no `fork`.
fn the_child_of_a_fork_collects_in_every_way() {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    use crate::runtime::Program;
    crate::passes_alone(|| {
        let (mut m, _) = start::<u64>(options("heap=32m,workers=3,verify"), 1);
        m.set_root(0, Some(m.tree(14, 1)));
        let (heap, done) = (m.heap().clone(), AtomicBool::new(false));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let mut other = heap.attach(vec![0]);
                while !done.load(Relaxed) {
                    other.set_root(0, Some(other.tree(10, 1)));
                    other.blocking(|| heap.statistics());
                    other.safepoint().unwrap();
                }
            });
            for _ in 0..10 {
                m.collect(Request::Concurrent);
                // SAFETY: the child uses only the heap and `malloc`, which the C library makes safe.
                let child = unsafe { m.fork() }.unwrap();
                if child == 0 {
                    m.set(m.root(0).unwrap(), 0, Some(m.tree(13, 2)));
                    m.idle(Duration::from_secs(600));
                    [Request::Concurrent, Request::Young, Request::Full]
                        .into_iter()
                        .for_each(|request| m.collect(request));
                    // SAFETY: it only ends the process.
                    unsafe { libc::_exit(if m.is_tree(m.root(0), 14, 1) { 42 } else { 1 }) };
                }
                let mut status = 0;
                // SAFETY: `status` is a valid place.
                m.blocking(|| unsafe { libc::waitpid(child as i32, &mut status, 0) });
                done.store(libc::WEXITSTATUS(status) != 42, Relaxed);
                assert!(libc::WIFEXITED(status) && libc::WEXITSTATUS(status) == 42, "{status}");
            }
            done.store(true, Relaxed);
            drop(m);
        });
    });
}

#[test]
fn a_callback_cannot_tear_down_its_heap_in_a_pause() {
    struct Dropper(std::thread::ThreadId, Mutex<mpsc::Receiver<Heap<Dropper>>>);
    // SAFETY: it has no roots and no objects.
    unsafe impl Runtime for Dropper {
        type Slot = u64;
        type ThreadRoots = ();
        fn decode(word: u64) -> usize {
            word as usize
        }
        fn trace_thread_roots(&self, (): &mut (), _: &mut Slots<'_>) {}
        fn trace_global_roots(&self, _: &mut Slots<'_>) {
            if std::thread::current().id() != self.0 {
                drop(self.1.lock().unwrap().recv());
            }
        }
    }
    aborts_saying(&["a callback dropped the last handle"], || {
        let (give, given) = mpsc::channel();
        let runtime = Dropper(std::thread::current().id(), Mutex::new(given));
        let mut m = Heap::new(runtime, options("heap=8m,workers=2")).unwrap().attach(());
        m.collect(Request::Concurrent);
        let heap = m.heap().clone();
        drop(m);
        // With no mutator left, the background thread leads the remark.
        give.send(heap).unwrap();
        std::thread::sleep(Duration::from_secs(120));
    });
}

#[test]
fn another_thread_does_not_take_the_place_of_a_reserved_large_object() {
    use gleaner_precise::{Bytes, Mutator, TypeInfo};

    static BUFFER: TypeInfo = TypeInfo::new("buffer", 0).with_elements(1);
    const LENGTH: usize = 1 << 20;
    fn allocate(m: &mut Mutator<impl Runtime>) -> usize {
        // SAFETY: the type has no slots, so any bytes will do, and the object is never used.
        unsafe { m.try_allocate_uninit(&BUFFER, LENGTH) }.unwrap().address()
    }
    let (mut m, _) = start::<u64>(options("heap=64m"), 0);
    let heap = m.heap().clone();
    m.reserve(Bytes::new(LENGTH + 16)).unwrap();
    let other = move || allocate(&mut heap.attach(Vec::new()));
    let theirs = m.blocking(|| std::thread::spawn(other).join().unwrap());
    // Large objects are placed from the top down, so the place that was found first is the higher one.
    assert!(allocate(&mut m) > theirs);
}
