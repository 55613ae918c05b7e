//! The headline ratios as a bar chart.

use crate::report::figure;

const LEFT: f64 = 250.;
const LONGEST_BAR: f64 = 400.;
const ROW: usize = 28;

pub fn draw(ratios: &[(&str, f64)]) -> String {
    let (height, scale) = (
        70 + ROW * ratios.len(),
        LONGEST_BAR / ratios.iter().map(|(_, ratio)| *ratio).fold(1., f64::max),
    );
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{height}" font-family="sans-serif" font-size="13" fill="#24292f">
<rect width="100%" height="100%" rx="6" fill="#fff"/>
<text x="16" y="26" font-weight="bold">Times better than the stock controllers with their rate limit lifted</text>
"##
    );
    for (index, (label, ratio)) in ratios.iter().enumerate() {
        let (top, width) = (42 + ROW * index, ratio * scale);
        let (baseline, end, ratio) = (top + 14, LEFT + width + 6., figure(*ratio));
        svg += &format!(
            r##"<text x="242" y="{baseline}" text-anchor="end">{label}</text>
<rect x="{LEFT}" y="{top}" width="{width:.1}" height="19" fill="#326ce5"/>
<text x="{end:.1}" y="{baseline}">{ratio}x</text>
"##
        );
    }
    let (stock, bottom) = (LEFT + scale, height - 26);
    svg + &format!(
        r##"<path d="M{stock:.1} 38V{bottom}" stroke="#24292f" stroke-dasharray="3"/>
<text x="{stock:.1}" y="{}" text-anchor="middle" font-size="11">stock</text>
</svg>
"##,
        bottom + 14
    )
}
