//! DOCTOR's text. Findings are put into words as they are added, so a worker does that for the thousands it may have.

use super::checkup::Finding;

#[derive(Clone, Default)]
pub struct Report {
    problem_count: usize,
    problems: String,
    notes: String,
}

impl Report {
    pub fn of(findings: impl IntoIterator<Item = Finding>) -> Self {
        let mut report = Self::default();
        report.add(findings);
        report
    }

    pub fn add(&mut self, findings: impl IntoIterator<Item = Finding>) {
        for finding in findings {
            self.problem_count += usize::from(finding.is_problem);
            *if finding.is_problem { &mut self.problems } else { &mut self.notes } += &format!("\n{finding}");
        }
    }

    pub fn text(&self) -> String {
        let heading = match self.problem_count {
            0 => "No problems found.\n".to_owned(),
            count => format!("Problems found: {count}.\n"),
        };
        [&*heading, &self.problems, &self.notes].concat()
    }
}
