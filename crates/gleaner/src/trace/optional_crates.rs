//! `Trace` for the containers of other crates, each behind the feature of its name. Their keys are traced.

#[cfg(feature = "hashbrown")]
mod for_hashbrown {
    use hashbrown::{HashMap, HashSet, HashTable};

    use crate::trace::containers::container;
    use crate::trace::maps::keyed;
    use crate::trace::meter::hash_table_bytes;

    keyed!([S: 'static] HashMap<K, V, S> => HashMap<K::At<'a>, V::At<'a>, S>,
        |it| hash_table_bytes::<(K, V)>(it.capacity()), V);
    keyed!([S: 'static] HashSet<K, S> => HashSet<K::At<'a>, S>, |it| hash_table_bytes::<K>(it.capacity()));
    container!([] HashTable<T> => HashTable<T::At<'a>>, |it| it.iter(), it.iter_mut(), it.allocation_size());
}

#[cfg(feature = "indexmap")]
mod for_indexmap {
    use indexmap::{IndexMap, IndexSet};

    use crate::trace::maps::keyed;
    use crate::trace::meter::hash_table_bytes;

    /// Each entry is stored with its hash, and a hash table holds its position.
    fn bytes<T>(capacity: usize) -> usize {
        size_of::<(usize, T)>() * capacity + hash_table_bytes::<usize>(capacity)
    }

    keyed!([S: 'static] IndexMap<K, V, S> => IndexMap<K::At<'a>, V::At<'a>, S>,
        |it| bytes::<(K, V)>(it.capacity()), V);
    keyed!([S: 'static] IndexSet<K, S> => IndexSet<K::At<'a>, S>, |it| bytes::<K>(it.capacity()));
}

#[cfg(feature = "smallvec")]
mod for_smallvec {
    use smallvec::SmallVec;

    use crate::trace::containers::container;

    container!([const N: usize] SmallVec<[T; N]> => SmallVec<[T::At<'a>; N]>,
        |it| it.iter(), it.iter_mut(), if it.spilled() { size_of::<T>() * it.capacity() } else { 0 });
}
