//! A report as text.

use super::document::{Body, Column, Document, Table};

const WIDTH: usize = 100;
/// The rest are on the page.
const MOST_ENTRIES: usize = 10;

/// `text` with nothing in it that a terminal would obey.
pub(super) fn printable(text: &str) -> String {
    let shown = |letter: char| {
        if letter.is_control() { letter.escape_default().collect() } else { String::from(letter) }
    };
    text.chars().map(shown).collect()
}

fn paragraph(first: &str, text: &str) -> String {
    let rest = " ".repeat(first.len());
    let options =
        textwrap::Options::new(WIDTH).initial_indent(first).subsequent_indent(&rest).break_words(false);
    textwrap::fill(&printable(text), options.word_splitter(textwrap::WordSplitter::NoHyphenation))
}

impl Document {
    /// The summary for a terminal.
    pub fn to_text(&self) -> String {
        let mut lines = vec![printable(&self.title)];
        lines.extend(self.notices.iter().map(|notice| paragraph("Notice: ", notice)));
        lines.push("\nFindings".into());
        for (number, finding) in (1..).zip(&self.findings) {
            lines.push(paragraph(&format!("{number:>3}. "), &finding.claim));
            lines.push(paragraph("     Evidence: ", &finding.evidence));
            lines.push(paragraph("     Remedy:   ", &finding.remedy));
        }
        lines.push("\nIn all".into());
        lines.extend(self.facts.iter().map(|(label, value)| format!("  {label:<22}{value}")));
        for section in &self.sections {
            let body = match &section.body {
                Body::Chart(_) | Body::Flame(_) => continue,
                Body::Table(table) => table.lines(),
                Body::Entries(entries) => (entries.iter().take(MOST_ENTRIES))
                    .flat_map(|entry| {
                        // An entry with a chart has too many details for a summary, unless it is the only one.
                        let is_shown = entry.chart.is_none() || entries.len() == 1;
                        let details = entry.lines.iter().filter(move |_| is_shown);
                        let heading = format!("  {}", printable(&entry.heading));
                        [heading].into_iter().chain(details.map(|line| format!("      {}", printable(line))))
                    })
                    .collect(),
            };
            lines.push(format!("\n{}", section.title));
            lines.extend(body);
        }
        lines.join("\n") + "\n"
    }
}

impl Table {
    fn lines(&self) -> Vec<String> {
        let headings = self.columns.iter().map(|column| column.heading().to_owned()).collect();
        let cells = self.rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect());
        let rows: Vec<Vec<String>> = [headings].into_iter().chain(cells).collect();
        let widest = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        // One long name should not push every row aside.
        let widths: Vec<_> = (0..self.columns.len()).map(|column| widest(column).min(WIDTH / 2)).collect();
        let pad = |((cell, column), &width): ((&String, &Column), &usize)| match column {
            Column::Words(_) => format!("  {cell:<width$}"),
            _ => format!("  {cell:>width$}"),
        };
        let line = |row: &Vec<String>| row.iter().zip(self.columns).zip(&widths).map(pad).collect::<String>();
        rows.iter().map(|row| line(row).trim_end().to_owned()).collect()
    }
}
