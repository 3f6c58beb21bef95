//! Naming the native addresses of a profile, from the symbols and debug information in the program's files.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Sym, Symbolized, Symbolizer};

use super::proto::{Function, Line, Profile};

const MOST_PROBLEMS: usize = 20;

impl Profile {
    /// Names the addresses that it can, and then drops the allocator's own frames. Returns a message for each file
    /// whose symbols could not be read.
    pub fn symbolize(&mut self) -> Vec<String> {
        let mut unnamed = BTreeMap::<usize, Vec<usize>>::new();
        for (index, location) in self.locations.iter().enumerate() {
            if location.lines.is_empty() && location.mapping_id != 0 {
                unnamed.entry(location.mapping_id as usize - 1).or_default().push(index);
            }
        }
        let (symbolizer, mut functions, mut problems) = (Symbolizer::new(), HashMap::new(), Vec::new());
        for (index, locations) in unnamed {
            let symbols = match self.look_up(&symbolizer, index, &locations) {
                Ok(symbols) => symbols,
                // The profile was symbolized before, perhaps on another machine, or there are messages enough.
                Err(_) if self.mappings[index].has_functions || problems.len() == MOST_PROBLEMS => continue,
                Err(problem) => {
                    let file = self.text(self.mappings[index].file);
                    problems.push(format!("The functions in {file:?} have no names, because {problem}."));
                    continue;
                }
            };
            let mut has_lines = false;
            for (location, symbol) in locations.into_iter().zip(symbols) {
                let Some(symbol) = symbol.as_sym() else { continue };
                has_lines |= symbol.code_info.is_some();
                self.locations[location].lines = self.lines_of(symbol, &mut functions);
            }
            let mapping = &mut self.mappings[index];
            mapping.has_functions = true;
            for has in
                [&mut mapping.has_filenames, &mut mapping.has_line_numbers, &mut mapping.has_inline_frames]
            {
                *has |= has_lines;
            }
        }
        self.drop_allocator_frames();
        problems
    }

    fn look_up<'a>(
        &self,
        symbolizer: &'a Symbolizer,
        mapping: usize,
        locations: &[usize],
    ) -> Result<Vec<Symbolized<'a>>, String> {
        let mapping = &self.mappings[mapping];
        let (file, build_id) = (self.text(mapping.file), self.text(mapping.build_id));
        let path = Path::new(&*file);
        // Opening a pipe would wait for ever.
        if !path.is_file() {
            return Err(
                "that file is not here. Run `gleaner symbolize` on the profile where it was made".into()
            );
        }
        let unreadable = |error: blazesym::Error| format!("that file cannot be read: {error:#}");
        let found = blazesym::helper::read_elf_build_id(path).map_err(unreadable)?.unwrap_or_default();
        let found: String = found.iter().map(|byte| format!("{byte:02x}")).collect();
        if !build_id.is_empty() && found != build_id {
            return Err("that file has been rebuilt since. Restore it, or make a new profile".into());
        }
        let offsets: Vec<_> =
            locations.iter().map(|&index| mapping.offset_of(self.locations[index].address)).collect();
        symbolizer.symbolize(&Source::Elf(Elf::new(path)), Input::FileOffset(&offsets)).map_err(unreadable)
    }

    /// `functions` has the id for each name and file that has been added so far.
    fn lines_of(&mut self, symbol: &Sym<'_>, functions: &mut HashMap<[Vec<u8>; 2], u64>) -> Vec<Line> {
        let inlined = symbol.inlined.iter().rev().map(|it| (&it.name, it.code_info.as_ref()));
        let mut line_of = |name: &str, place: Option<&CodeInfo<'_>>| {
            let file = place.map(|place| place.to_path().as_os_str().as_encoded_bytes().to_vec());
            let function_id =
                *functions.entry([name.into(), file.unwrap_or_default()]).or_insert_with_key(|texts| {
                    let (id, name) = (self.functions.len() as u64 + 1, self.strings.len() as i64);
                    self.strings.extend(texts.clone());
                    self.functions.push(Function { id, name, file: name + 1, ..Function::default() });
                    id
                });
            Line { function_id, line: place.and_then(|place| place.line).unwrap_or(0).into(), column: 0 }
        };
        let all = inlined.chain([(&symbol.name, symbol.code_info.as_deref())]);
        all.map(|(name, place)| line_of(name, place)).collect()
    }
}
