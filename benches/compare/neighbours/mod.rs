//! What slow or locked tables cost other tables, and what the module costs the application.

mod application;
mod crowd;
mod large_rows;
mod tables;

use crate::stage::Stage;

pub fn run(stage: &mut Stage) {
    stage.empty();
    stage.rig.write("GRANT INSERT, UPDATE, DELETE, CREATE ON app.* TO cache");
    tables::run(stage);
    application::run(stage);
    stage.use_catalog("");
    large_rows::run(stage);
}
