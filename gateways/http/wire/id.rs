//! The ids of events and parts, each made of the id of its owner and of numbers.

/// `kind`, the owner's id without its own kind, and each number in hexadecimal with at least so many digits.
///
/// Every delta needs two of these, and `format!` would take a tenth of a turn's instructions.
pub fn derived_id(kind: &str, owner: &str, owner_kind: &str, numbers: &[(u64, usize)]) -> String {
    const DIGITS_MAX: usize = 16;
    let mut id = String::with_capacity(kind.len() + owner.len() + numbers.len() * DIGITS_MAX);
    id.push_str(kind);
    id.push_str(owner.strip_prefix(owner_kind).unwrap_or(owner));
    for &(number, digits_min) in numbers {
        let mut digits = [0; DIGITS_MAX];
        hex::encode_to_slice(number.to_be_bytes(), &mut digits).expect("two digits for each byte");
        let zeros = (number.leading_zeros() as usize / 4).min(DIGITS_MAX - digits_min);
        id.push('_');
        id.push_str(str::from_utf8(&digits[zeros..]).expect("digits are ASCII"));
    }
    id
}
