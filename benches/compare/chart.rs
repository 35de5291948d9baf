//! Draws the ratios as bars on a logarithmic scale, left or right of parity.

const PARITY: f64 = 500.0;
const PER_DOUBLING: f64 = 70.0;
const LINE: usize = 22;

pub fn svg(ratios: &[(String, f64)]) -> String {
    let height = LINE * (ratios.len() + 2);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='860' height='{height}' font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='white'/>\n\
         <text x='{PARITY}' y='16' text-anchor='middle'>Times better than the peer</text>\n"
    );
    for (index, (path, ratio)) in ratios.iter().enumerate() {
        let (y, end) = (LINE * (index + 2), PARITY + PER_DOUBLING * ratio.log2().clamp(-1.5, 4.2));
        let (left, right, colour) = if *ratio < 1.0 { (end, PARITY, "#c0504d") } else { (PARITY, end, "#3a7d44") };
        svg += &format!(
            "<text x='8' y='{y}'>{}</text><rect x='{left:.0}' y='{}' width='{:.0}' height='14' fill='{colour}'/>\
             <text x='{:.0}' y='{y}'>{ratio:.2}x</text>\n",
            path.replace('`', ""),
            y - 12,
            right - left,
            right + 6.0
        );
    }
    svg + &format!("<path d='M{PARITY} 26V{}' stroke='black'/>\n</svg>\n", height - 14)
}
