//! Finding a smallest set with a property that is costly to test.

use crate::outcome::Halt;

pub trait Property {
    async fn holds(&mut self, set: &[usize]) -> Result<bool, Halt>;
}

/// Those of `candidates` that are enough, and of which none can be spared. All of them together must be enough.
/// Earlier ones are preferred.
pub async fn minimal(property: &mut impl Property, mut candidates: &[usize]) -> Result<Vec<usize>, Halt> {
    let mut needed = vec![];
    while !candidates.is_empty() && !property.holds(&needed).await? {
        let mut too_few = 0;
        let mut enough = candidates.len();
        // Where most are needed, trying without the last one first saves the whole search.
        let mut count = enough - 1;
        while enough - too_few > 1 {
            match property.holds(&[&needed, &candidates[..count]].concat()).await? {
                true => enough = count,
                false => too_few = count,
            }
            count = too_few.midpoint(enough);
        }
        needed.insert(0, candidates[enough - 1]);
        candidates = &candidates[..enough - 1];
    }
    Ok(needed)
}
