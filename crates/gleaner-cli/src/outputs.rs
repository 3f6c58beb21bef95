//! The flags that ask a heap for outputs.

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
