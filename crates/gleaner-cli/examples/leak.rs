//! A server that forgets to remove its listeners, to try `gleaner report` on.
//!
//! Usage: `leak FILE LISTENERS [COLLECTIONS]`. Each listener is two objects. It forces that many young
//! collections, and writes a snapshot to FILE.

use std::error::Error;
use std::time::Instant;

use gleaner::{Bytes, Field, Gc, Heap, Options, Request, Trace};

#[derive(Trace)]
struct Server<'m> {
    port: u64,
    listeners: Gc<'m, [Field<Option<Gc<'m, Listener<'m>>>>]>,
}

#[derive(Trace)]
struct Listener<'m> {
    session: Gc<'m, Session>,
    /// Any earlier one, so that the heap is not just a tree.
    peer: Option<Gc<'m, Listener<'m>>>,
}

#[derive(Trace)]
struct Session {
    id: u64,
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [file, count, rest @ ..] = &arguments[..] else {
        return Err("usage: leak FILE LISTENERS [COLLECTIONS]".into());
    };
    let (count, collections): (usize, usize) =
        (count.parse()?, rest.first().map_or(Ok(0), |text| text.parse())?);
    let mut random = fastrand::Rng::with_seed(1);
    Heap::new(Options::new())?.attach(|m| {
        m.reserve(Bytes::WORD.scale(count as f64 + 64.0))?;
        let listeners = m.alloc_slice(count, |_| Field::new(None))?;
        let server = m.root(m.alloc(Server { port: 80, listeners }));
        let mut collected = 0;
        for index in 0..count {
            let listeners = server.get(m).listeners;
            let (session, peer) =
                (m.alloc(Session { id: index as u64 }), listeners[random.usize(..=index)].get());
            listeners[index].set(m, Some(m.alloc(Listener { session, peer })));
            m.safepoint()?;
            while collected < collections * (index + 1) / count {
                m.collect(Request::Young);
                collected += 1;
            }
        }
        let began = Instant::now();
        m.write_snapshot(file)?;
        println!("wrote {} objects in {:.2?}", 2 * count + 2, began.elapsed());
        Ok(())
    })?
}
