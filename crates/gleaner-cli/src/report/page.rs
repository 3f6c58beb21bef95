//! A report as one HTML page. It loads nothing, and `maud` escapes all its text. Only a flame graph has a script.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::document::{Body, Chart, Column, Document, Section, Table};

impl Document {
    /// The whole page.
    pub fn to_page(&self) -> String {
        let has_script = self.sections.iter().any(|section| matches!(section.body, Body::Flame(_)));
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content={
                        "default-src 'none'; style-src 'unsafe-inline'"
                        @if has_script { "; script-src 'unsafe-inline'" }
                    };
                    title { (self.title) }
                    style { (PreEscaped(include_str!("page.css"))) }
                }
                body {
                    h1 { (self.title) }
                    @for notice in &self.notices { p.notice role="note" { (notice) } }
                    dl.facts { @for (label, value) in &self.facts { div { dt { (label) } dd { (value) } } } }
                    main {
                        section.wide #findings {
                            h2 { "Findings" }
                            ol {
                                @for finding in &self.findings {
                                    li {
                                        h3 { (finding.claim) }
                                        p { (finding.evidence) }
                                        p { b { "Remedy: " } (with_code(&finding.remedy)) }
                                    }
                                }
                            }
                        }
                        @for each in &self.sections { (section(each)) }
                    }
                }
            }
        };
        page.into_string()
    }
}

/// Sets what stands between backquotes as code.
fn with_code(text: &str) -> Markup {
    html! { @for (index, part) in text.split('`').enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } } }
}

fn section(section: &Section) -> Markup {
    let is_wide = match &section.body {
        Body::Chart(_) => false,
        Body::Table(table) => table.columns.len() > 6,
        Body::Entries(_) | Body::Flame(_) => true,
    };
    html! {
        section.wide[is_wide] {
            h2 { (section.title) }
            p.caption { (with_code(&section.caption)) }
            @match &section.body {
                Body::Chart(it) => (chart(it, section.title)),
                Body::Flame(data) => (flame(data)),
                Body::Table(it) => (table(it)),
                Body::Entries(entries) => @for (index, entry) in entries.iter().enumerate() {
                    details open[index == 0 || entry.chart.is_none()] {
                        summary { (entry.heading) }
                        div {
                            @if let Some(it) = &entry.chart { (chart(it, "Phases and workers")) }
                            ul { @for line in &entry.lines { li { (line) } } }
                        }
                    }
                },
            }
        }
    }
}

fn chart(chart: &Chart, label: &str) -> Markup {
    html! {
        figure {
            div role="img" aria-label=(label) { (chart.svg) }
            figcaption {
                @for (name, colour) in &chart.legend { span { i style={ "background:" (colour) } {} (name) } }
            }
        }
    }
}

fn flame(data: &str) -> Markup {
    html! {
        div.controls {
            label { "Width " select #flame-view {} }
            label { "Search " input #flame-search type="search"; }
            label { input #flame-only type="checkbox"; " Only stacks that match" }
            span #flame-found role="status" {}
        }
        p #flame-status { noscript { "The flame graph needs JavaScript." } }
        div.tall { div #flame-graph {} }
        div #flame-data hidden { (data) }
        script type="module" { (PreEscaped(include_str!("flame.js"))) }
    }
}

fn table(table: &Table) -> Markup {
    let is_figure = |column: &Column| !matches!(column, Column::Words(_));
    html! {
        div.scroll {
            table {
                thead { tr { @for column in table.columns { th.figure[is_figure(column)] { (column.heading()) } } } }
                tbody {
                    @for row in &table.rows {
                        tr {
                            @for (cell, column) in row.iter().zip(table.columns) {
                                @let share = matches!(column, Column::Shares(_)).then(|| format!("--share:{cell}"));
                                td.figure[is_figure(column)] style=[share] { (cell) }
                            }
                        }
                    }
                }
            }
        }
    }
}
