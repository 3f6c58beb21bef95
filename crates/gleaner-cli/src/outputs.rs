//! The flags that ask a heap for outputs.

use std::fs::File;
use std::path::Path;

use gleaner_core::options::{Options, Settings};

/// Flags that are heap options of the same name.
#[derive(clap::Args, Debug, Default)]
#[command(next_help_heading = "Outputs")]
pub struct OutputFlags {
    /// Print a line for each collection, or with `--log=details` its roots, ages and workers too
    #[arg(long, value_name = "details", num_args = 0..=1, require_equals = true, default_missing_value = "on")]
    log: Option<String>,

    /// Record every collection, for `gleaner report` or Perfetto
    #[arg(long, value_name = "FILE")]
    record: Option<String>,

    /// Write the reachable objects when memory runs out, or else at exit, for `gleaner report` or DevTools
    #[arg(long, value_name = "FILE")]
    snapshot: Option<String>,
}

impl OutputFlags {
    /// The name and value of each flag that was given.
    pub(crate) fn given(&self) -> impl Iterator<Item = (&'static str, &str)> {
        [("log", &self.log), ("record", &self.record), ("snapshot", &self.snapshot)]
            .into_iter()
            .filter_map(|(name, value)| Some((name, value.as_deref()?)))
    }
}

/// Empties the files of an earlier run, and returns options under which the first process of this run gets
/// each file and later ones a name beside it, whatever their working directories.
pub(crate) fn share_among_processes(settings: &Settings) -> Vec<String> {
    let mut items = Vec::new();
    for (name, path) in [("record", &settings.record), ("snapshot", &settings.snapshot)] {
        let Some(path) = path else { continue };
        // The program's heap warns of a file that cannot be written.
        if !settings.keep_files && path.is_file() {
            _ = empty_unless_in_use(path);
        }
        let absolute = std::path::absolute(path).ok();
        items.extend(absolute.and_then(|path| Some(Options::item(name, path.to_str()?))));
    }
    items.extend((!items.is_empty()).then(|| "keep-files".to_owned()));
    items
}

fn empty_unless_in_use(path: &Path) -> std::io::Result<()> {
    let file = File::options().write(true).open(path)?;
    file.try_lock()?;
    file.set_len(0)
}
