//! The README's chart: for each row with a ratio, how many times faster or slower we are.

use std::fmt::Write;

use crate::{
    measure::median,
    report::{Row, Target},
};

const WIDTH: usize = 900;
const TOP: usize = 56;
const ROW: usize = 36;
/// Where a tie is, and how far each doubling goes from there.
const TIE: f64 = 470.0;
const DOUBLING: f64 = 50.0;

pub fn draw(machine: &str, rows: &[Row]) -> String {
    let has_ratio = |row: &&Row| matches!(row.target, Target::AtMost(_) | Target::TimesFaster(_));
    let rows: Vec<_> = rows.iter().filter(has_ratio).collect();
    let bottom = TOP + ROW * rows.len();
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{}' font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='white'/>\n\
         <text x='12' y='24' font-size='15' font-weight='bold'>How many times faster jitcache is than each peer</text>\n\
         <text x='12' y='42' fill='#666'>Ratios of medians, on {machine}. Left of the line, jitcache is slower.</text>\n",
        bottom + 12
    );
    for (index, row) in rows.iter().enumerate() {
        let speed = median(&row.samples.peer) / median(&row.samples.ours);
        let (y, end) = (TOP + ROW * index, TIE + DOUBLING * speed.log2());
        let (x, width, label) = (end.min(TIE), (end - TIE).abs(), end.max(TIE) + 8.0);
        let colour = if speed >= 1.0 { "#2a7ab0" } else { "#c8702a" };
        let digits = if speed < 10.0 { 2 } else { 0 };
        writeln!(
            svg,
            "<text x='12' y='{}'>{}</text><text x='12' y='{}' fill='#666' font-size='11'>against {}</text>\
             <rect x='{x:.1}' y='{}' width='{width:.1}' height='20' fill='{colour}'/>\
             <text x='{label:.1}' y='{}'>{speed:.digits$}×</text>",
            y + 15,
            row.case,
            y + 29,
            row.against,
            y + 8,
            y + 23,
        )
        .unwrap();
    }
    svg + &format!("<path d='M{TIE} {TOP}V{bottom}' stroke='#333'/>\n</svg>\n")
}
