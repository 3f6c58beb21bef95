//! The foundation's public behaviour, without a heap.

mod options;
mod properties;
mod root_buffer;
mod tracers;
mod world;
