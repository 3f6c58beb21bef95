//! `libgc.so.1` or `gc.dll`: the interface of libgc 8.2, translated to Gleaner's conservative heap.
//!
//! libgc's headers specify each function and variable, and what their callers must ensure. Where a
//! `SAFETY` comment here says "the header", it means that contract. `docs/libgc.md` lists the differences.
//!
//! Functions that can call back into the program are `C-unwind`, because C++ exceptions and thread
//! cancellation pass through them. No exported function calls another, which would go through the PLT.
//!
//! libgc has one interface to threads for each family of systems. Those are `posix` and `win32`.

mod allocate;
mod callbacks;
mod checks;
mod codes;
mod collect;
mod debug;
mod dump;
mod environment;
mod events;
mod guards;
mod host;
mod incremental;
mod instance;
mod kinds;
mod listeners;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod malloc;
mod messages;
mod observe;
#[cfg(unix)]
mod posix;
mod profile;
mod reports;
mod roots;
mod settings;
mod start;
mod statistics;
mod threads;
mod toggles;
mod weak;
#[cfg(windows)]
mod win32;
