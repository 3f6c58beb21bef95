//! References that do not keep their objects alive, and what happens when those die.

mod finalizers;
mod links;

pub(crate) use finalizers::Finalizers;
pub use finalizers::{Finalizer, FinalizerProc, Order};
pub use links::{LinkError, Links, Strength};
