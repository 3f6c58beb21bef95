//! Stopping the world at safepoints, which threads poll.
//!
//! A thread is *running*, and may use the heap, or *parked*, and may not. To stop the world, a thread becomes the
//! *leader*: it sets `stopping`, raises every thread's poll flag, and waits until no other is running. A running thread
//! sees its flag at its next safepoint, and parks there until the restart. A thread that is parked already, as one is
//! while it blocks, need do nothing, but cannot run again until the restart.
//!
//! A signal would stop a thread sooner, as it does in the conservative heap. But objects can move only if each thread
//! has all its references in roots, and that is true only at a safepoint.
//!
//! Invariant: while a [`Stopped`] exists, no thread but its owner is running. Every change of state takes the one lock.
//! That is what orders a thread's use of the heap before a pause, and the pause before the thread's next use.
//!
//! At the restart, the threads that were waiting count as running at once, before they have woken. So the next pause
//! must wait for them, and pauses in quick succession cannot starve them.

use std::ops::Deref;
use std::time::{Duration, Instant};

use crate::events::StoppedThread;
use crate::pool::ThreadIdentity;
use crate::sync::{
    Arc, AtomicBool, AtomicU64, Condvar, Mutex, MutexGuard, Ordering::Relaxed, spin_loop, spins, turns_within,
};
use crate::trace::WorkGang;
use crate::{fatal, os};

/// Threads mostly stop within microseconds, which is sooner than a leader that slept would wake. It does
/// not yield meanwhile, since on a busy machine that gives away a whole time slice.
const SPIN_BEFORE_SLEEP: Duration = Duration::from_micros(50);

/// An attached thread: its poll flag and the heap's data for it.
pub struct Member<T> {
    /// Relaxed: a thread that sees it raised takes the lock, and learns there what is wanted.
    poll: AtomicBool,
    /// Written under the world's lock.
    is_parked: AtomicBool,
    id: u32,
    mark: ThreadIdentity,
    name: std::sync::Arc<str>,
    data: T,
}

impl<T> Member<T> {
    /// The flag that asks this thread to come to a safepoint.
    pub fn poll_flag(&self) -> &AtomicBool {
        &self.poll
    }

    /// The kernel's id for the thread, and its name when it attached.
    pub fn identity(&self) -> (u32, &str) {
        (self.id, &self.name)
    }
}

impl<T> Deref for Member<T> {
    type Target = T;
    #[inline(always)]
    fn deref(&self) -> &T {
        &self.data
    }
}

/// How a thread spends another's pause.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Waiting {
    Asleep,
    Helping,
}

struct State<T> {
    members: Vec<Arc<Member<T>>>,
    /// In a forked child, the members whose threads exist only in the parent, until a pause takes them.
    lost: Vec<Arc<Member<T>>>,
    /// The thread that last stopped the world.
    leader: ThreadIdentity,
    running: usize,
    /// Threads that will count as running the moment the world restarts.
    waiting: usize,
    /// While threads are being waited for: since when, and those that have stopped.
    arrivals: Option<(Instant, Vec<StoppedThread>)>,
}

/// The threads of one heap.
///
/// Collector threads that work beside the mutators run and park too, and pass no `Member`.
pub struct World<T> {
    state: Mutex<State<T>>,
    /// Both are written under the lock. Relaxed: outside it they are hints, and a thread takes the lock before it acts.
    stopping: AtomicBool,
    restarts: AtomicU64,
    all_parked: Condvar,
    restarted: Condvar,
    /// How long to wait for threads before naming those that have not stopped.
    warn_after: Duration,
    gang: Arc<WorkGang>,
}

impl<T> World<T> {
    /// A world that names, on standard error, each thread that takes longer than `warn_after` to stop.
    /// Threads that it stops at a safepoint stand by to help `gang`.
    pub fn new(warn_after: Duration, gang: Arc<WorkGang>) -> Self {
        Self {
            state: Mutex::new(State {
                members: Vec::new(),
                lost: Vec::new(),
                leader: ThreadIdentity::current(),
                running: 0,
                waiting: 0,
                arrivals: None,
            }),
            stopping: AtomicBool::new(false),
            restarts: AtomicU64::new(0),
            all_parked: Condvar::default(),
            restarted: Condvar::default(),
            warn_after,
            gang,
        }
    }

    /// Adds the calling thread, running, after any pause in progress.
    pub fn attach(&self, data: T) -> Arc<Member<T>> {
        let (id, name) = os::identify_thread();
        let mut state = self.run(self.state.lock(), None, Waiting::Asleep);
        let (poll, is_parked) = (AtomicBool::new(self.is_stopping()), AtomicBool::new(false));
        let member = Arc::new(Member { poll, is_parked, id, mark: ThreadIdentity::current(), name, data });
        state.members.push(Arc::clone(&member));
        member
    }

    /// Removes the calling thread, which is running.
    pub fn detach(&self, member: &Arc<Member<T>>) {
        let mut state = self.state.lock();
        state.members.retain(|other| !Arc::ptr_eq(other, member));
        self.stop_running(&mut state, Some(member));
    }

    /// Lets pauses go on without the calling thread, which is running.
    pub fn park(&self, member: Option<&Member<T>>) {
        self.stop_running(&mut self.state.lock(), member);
    }

    /// Makes the calling thread, which is parked, run again after any pause in progress.
    pub fn unpark(&self, member: &Member<T>) {
        crate::faults::delay_point();
        // It comes back from foreign code, in which it may have taken any lock, so it does not help.
        drop(self.run(self.state.lock(), Some(member), Waiting::Asleep));
    }

    /// Makes the calling collector thread run, unless a pause is in progress. It never waits for one, since
    /// the pause may be waiting for a thread that is waiting for this one.
    pub fn try_unpark(&self) -> bool {
        crate::faults::delay_point();
        let mut state = self.state.lock();
        state.running += usize::from(!self.is_stopping());
        !self.is_stopping()
    }

    /// Whether a thread is stopping the world or has stopped it.
    #[inline]
    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Relaxed)
    }

    /// Lowers the poll flag of the calling thread, which is running, and sits out any pause that is
    /// wanted. A later request raises the flag again.
    pub fn safepoint(&self, member: &Member<T>) {
        crate::faults::delay_point();
        let mut state = self.state.lock();
        member.poll.store(false, Relaxed);
        if self.is_stopping() {
            self.stop_running(&mut state, Some(member));
            drop(self.run(state, Some(member), Waiting::Helping));
        }
    }

    /// Raises every member's poll flag.
    pub fn request_safepoints(&self) {
        self.state.lock().request_safepoints();
    }

    /// The number of members.
    pub fn thread_count(&self) -> usize {
        self.state.lock().members.len()
    }

    /// Stops every thread but the caller, which is running. If another thread got there first, sits
    /// out its pause instead and returns `None`.
    pub fn stop(&self, member: &Member<T>) -> Option<Stopped<'_, T>> {
        self.stop_after(member, || ()).map(|(stopped, ())| stopped)
    }

    /// Like [`stop`](Self::stop), but first calls `announce`, with no lock held, if the caller is to lead.
    pub fn stop_after<A>(
        &self,
        member: &Member<T>,
        announce: impl FnOnce() -> A,
    ) -> Option<(Stopped<'_, T>, A)> {
        let mut state = self.state.lock();
        self.stop_running(&mut state, Some(member));
        if self.is_stopping() {
            drop(self.run(state, Some(member), Waiting::Helping));
            return None;
        }
        self.stopping.store(true, Relaxed);
        state.leader = ThreadIdentity::current();
        drop(state);
        let announced = announce();
        let stopped = self.lead(self.state.lock());
        member.is_parked.store(false, Relaxed);
        Some((stopped, announced))
    }

    /// Like [`stop`](Self::stop), but only if the caller is the one thread running, so it never waits.
    pub fn stop_if_alone(&self) -> Option<Stopped<'_, T>> {
        let mut state = self.state.lock();
        (state.running == 1 && !self.is_stopping()).then(|| {
            state.running = 0;
            self.lead(state)
        })
    }

    fn lead<'a>(&'a self, mut state: MutexGuard<'a, State<T>>) -> Stopped<'a, T> {
        self.stopping.store(true, Relaxed);
        state.leader = ThreadIdentity::current();
        let State { members, lost, .. } = &mut *state;
        lost.extend(members.extract_if(.., |member| member.mark.is_lost() && member.is_parked.load(Relaxed)));
        if members.iter().any(|member| member.mark.is_lost()) {
            lost_in_fork();
        }
        if state.running > 0 {
            state.request_safepoints();
            state.arrivals = Some((Instant::now(), Vec::new()));
        }
        let mut turns = turns_within(SPIN_BEFORE_SLEEP);
        while state.running > 0 && turns.next().is_some() {
            drop(state);
            (0..spins(16)).for_each(|_| spin_loop());
            state = self.state.lock();
        }
        let mut warn_at = (state.running > 0).then(|| Instant::now() + self.warn_after);
        while state.running > 0 {
            state = match warn_at {
                Some(time) => self.all_parked.wait_for(state, time.saturating_duration_since(Instant::now())),
                None => self.all_parked.wait(state),
            };
            if warn_at.take_if(|time| Instant::now() >= *time).is_some() {
                for late in state.members.iter().filter(|member| !member.is_parked.load(Relaxed)) {
                    os::write_line(format_args!(
                        "gleaner: thread `{}` (id {}) has not reached a safepoint in {:?}, and a collection is waiting \
                         for it. It must call `safepoint` often, and wait only inside `blocking`.",
                        late.name.escape_debug(),
                        late.id,
                        self.warn_after
                    ));
                }
            }
        }
        let arrivals = state.arrivals.take().map(|(_, threads)| threads).unwrap_or_default();
        Stopped { world: self, members: state.members.clone(), arrivals }
    }

    fn stop_running(&self, state: &mut State<T>, member: Option<&Member<T>>) {
        if let Some(member) = member {
            member.is_parked.store(true, Relaxed);
        }
        if let (Some(member), Some((since, threads))) = (member, &mut state.arrivals) {
            threads.push(StoppedThread::new(member.id, Some(member.name.clone()), since.elapsed()));
        }
        state.running -= 1;
        if state.running == 0 && self.is_stopping() {
            self.all_parked.notify_one();
        }
    }

    fn run<'a>(
        &'a self,
        mut state: MutexGuard<'a, State<T>>,
        member: Option<&Member<T>>,
        waiting: Waiting,
    ) -> MutexGuard<'a, State<T>> {
        if self.is_stopping() {
            if state.leader.is_lost() {
                lost_in_fork();
            }
            state.waiting += 1;
            let restarts = self.restarts.load(Relaxed);
            let has_restarted = || self.restarts.load(Relaxed) != restarts;
            if waiting == Waiting::Helping {
                drop(state);
                self.gang.stand_by(has_restarted);
                state = self.state.lock();
            }
            while !has_restarted() {
                state = self.restarted.wait(state);
            }
        } else {
            state.running += 1;
        }
        if let Some(member) = member {
            member.is_parked.store(false, Relaxed);
        }
        state
    }
}

#[cold]
fn lost_in_fork() -> ! {
    fatal::abort(format_args!(
        "this process was forked while another thread was using the heap, which cannot be collected here. A \
         program with several mutators must fork with `Mutator::fork` (in C, `gleaner_fork`)."
    ))
}

impl<T> State<T> {
    fn request_safepoints(&self) {
        self.members.iter().for_each(|member| member.poll.store(true, Relaxed));
    }
}

/// Proof that no other thread is running. Dropping it restarts the world.
pub struct Stopped<'a, T> {
    world: &'a World<T>,
    members: Vec<Arc<Member<T>>>,
    arrivals: Vec<StoppedThread>,
}

impl<T> Stopped<'_, T> {
    /// Takes the list of the threads that had to be waited for, in the order in which they stopped.
    pub fn take_arrivals(&mut self) -> Vec<StoppedThread> {
        std::mem::take(&mut self.arrivals)
    }

    /// Every attached thread.
    pub fn members(&self) -> &[Arc<Member<T>>] {
        &self.members
    }

    /// Takes the members that were parked when the process was forked, and whose threads did not come along.
    pub fn take_lost(&self) -> Vec<Arc<Member<T>>> {
        std::mem::take(&mut self.world.state.lock().lost)
    }

    /// Runs `fork` while no other thread holds the world's lock.
    pub fn around_fork<F>(&self, fork: impl FnOnce() -> F) -> F {
        let _state = self.world.state.lock();
        fork()
    }

    /// In the child of a fork, gives up the threads that did not come along, for [`take_lost`](Self::take_lost).
    pub fn forget_all_but(&mut self, survivor: &Arc<Member<T>>) {
        let State { members, lost, waiting, .. } = &mut *self.world.state.lock();
        *waiting = 0;
        lost.extend(members.extract_if(.., |member| !Arc::ptr_eq(member, survivor)));
        self.members.clone_from(members);
    }
}

impl<T> Drop for Stopped<'_, T> {
    fn drop(&mut self) {
        // Members' data must not be dropped by us once they are free to detach.
        self.members.clear();
        let mut state = self.world.state.lock();
        // Waiters count as running before they wake, so pauses in quick succession cannot starve them.
        let waiting = std::mem::take(&mut state.waiting);
        state.running = waiting + 1;
        self.world.restarts.fetch_add(1, Relaxed);
        self.world.stopping.store(false, Relaxed);
        drop(state);
        crate::faults::delay_point();
        if waiting > 0 {
            self.world.restarted.notify_all();
        }
    }
}
