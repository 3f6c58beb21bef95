//! The tracer for one thread. It has no atomic operation.

use super::{Job, STEPS, SharingCost, Tracer, Worklist};

/// Traces on the calling thread.
pub struct SerialTracer<J: Job> {
    roots: Worklist<J::Root>,
    tasks: Worklist<J::Task>,
    worker: Option<J::Worker>,
}

impl<J: Job> SerialTracer<J> {
    /// A tracer that holds no memory yet.
    pub const fn new() -> Self {
        Self { roots: Worklist::new(), tasks: Worklist::new(), worker: None }
    }
}

impl<J: Job> Default for SerialTracer<J> {
    fn default() -> Self {
        Self::new()
    }
}

impl<J: Job> Tracer<J> for SerialTracer<J> {
    fn prepare(&mut self, job: &J) {
        debug_assert!(self.worker.is_none(), "the last trace was not released");
        self.worker = Some(job.new_worker(0));
    }

    fn add_root(&mut self, root: J::Root) {
        self.roots.push(root);
    }

    fn trace_roots_only(&mut self, job: &J) {
        let worker = self.worker.as_mut().expect("the trace was prepared");
        while let Some(root) = self.roots.pop() {
            job.trace_root(root, worker, &mut self.tasks);
        }
    }

    fn trace_until(&mut self, job: &J, stop: &mut dyn FnMut() -> bool) -> bool {
        self.trace_roots_only(job);
        let (worker, tasks) = self.leader();
        while !tasks.is_empty() {
            if stop() {
                return false;
            }
            job.trace_tasks::<false>(worker, tasks, STEPS);
        }
        true
    }

    fn leader(&mut self) -> (&mut J::Worker, &mut Worklist<J::Task>) {
        (self.worker.as_mut().expect("the trace was prepared"), &mut self.tasks)
    }

    fn release(&mut self, flush: &mut dyn FnMut(J::Worker, SharingCost)) {
        flush(self.worker.take().expect("a trace is released once"), SharingCost::default());
        self.roots.release();
        self.tasks.release();
    }
}
