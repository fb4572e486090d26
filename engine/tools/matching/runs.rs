//! The Knuth-Morris-Pratt search. Comparing at every start would take quadratic time in a file of repeated lines.

/// The index of each place at which `items` go on as `wanted`, which is not empty. Places may overlap.
pub fn runs<T: PartialEq>(items: impl Iterator<Item = T>, wanted: &[T]) -> impl Iterator<Item = usize> {
    // For each prefix of `wanted`, the length of the longest shorter one that it ends with.
    let mut borders = vec![0; wanted.len()];
    for end in 1..wanted.len() {
        borders[end] = advance(wanted, &borders, borders[end - 1], &wanted[end]);
    }
    let mut matched = 0;
    items.enumerate().filter_map(move |(index, item)| {
        matched = advance(wanted, &borders, matched, &item);
        (matched == wanted.len()).then(|| index + 1 - matched)
    })
}

/// How much of `wanted` is matched after one more item.
fn advance<T: PartialEq>(wanted: &[T], borders: &[usize], mut matched: usize, item: &T) -> usize {
    while wanted.get(matched) != Some(item) {
        if matched == 0 {
            return 0;
        }
        matched = borders[matched - 1];
    }
    matched + 1
}

#[cfg(test)]
mod tests {
    use super::runs;

    #[test]
    fn it_agrees_with_comparing_at_every_start() {
        let sequences = |length: u32| {
            (0..1_u32 << length).map(move |bits| (0..length).map(|at| (bits >> at) & 1).collect::<Vec<u32>>())
        };
        for wanted in (1..=5).flat_map(sequences) {
            for items in sequences(9) {
                let expected: Vec<usize> = (0..items.len()).filter(|&at| items[at..].starts_with(&wanted)).collect();
                assert_eq!(runs(items.iter().copied(), &wanted).collect::<Vec<_>>(), expected, "{wanted:?} {items:?}");
            }
        }
    }
}
