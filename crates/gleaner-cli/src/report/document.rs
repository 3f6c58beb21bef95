//! What a report says, apart from how it is shown. All strings are plain text.

use maud::Markup;

/// A finished report.
pub struct Document {
    pub(super) title: String,
    /// What the reader should know about the file itself.
    pub(super) notices: Vec<String>,
    /// The headline figures, with their labels.
    pub(super) facts: Vec<(&'static str, String)>,
    /// The most important first.
    pub(super) findings: Vec<Finding>,
    pub(super) sections: Vec<Section>,
}

pub(super) struct Finding {
    pub claim: String,
    pub evidence: String,
    pub remedy: String,
}

pub(super) struct Section {
    pub title: &'static str,
    /// How to read it.
    pub caption: String,
    pub body: Body,
}

pub(super) enum Body {
    /// Only the page shows it.
    Chart(Chart),
    /// A flame graph's data, as JSON. Only the page shows it.
    Flame(String),
    Table(Table),
    /// On the page, entries with charts start collapsed, except for the first.
    Entries(Vec<Entry>),
}

pub(super) struct Chart {
    /// It is written to the page unescaped, so it must hold no text from the input file.
    pub svg: Markup,
    /// Each label with its CSS colour.
    pub legend: Vec<(String, String)>,
}

pub(super) struct Table {
    pub columns: &'static [Column],
    pub rows: Vec<Vec<String>>,
}

#[derive(Clone, Copy)]
pub(super) enum Column {
    Words(&'static str),
    Figures(&'static str),
    /// Percentages, which the page draws as bars too.
    Shares(&'static str),
}

impl Column {
    pub fn heading(self) -> &'static str {
        let (Self::Words(heading) | Self::Figures(heading) | Self::Shares(heading)) = self;
        heading
    }
}

pub(super) struct Entry {
    pub heading: String,
    pub lines: Vec<String>,
    pub chart: Option<Chart>,
}

impl Section {
    /// `None` if there are no rows.
    pub fn table(
        title: &'static str,
        caption: impl Into<String>,
        columns: &'static [Column],
        rows: impl IntoIterator<Item = Vec<String>>,
    ) -> Option<Self> {
        let rows: Vec<_> = rows.into_iter().collect();
        (!rows.is_empty()).then(|| Self {
            title,
            caption: caption.into(),
            body: Body::Table(Table { columns, rows }),
        })
    }
}
