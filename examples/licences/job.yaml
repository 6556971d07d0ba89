# The planner splits this job, workers read the files, and a synthesis joins their answers.
# The files are the licences of three Rust crates that muster uses, as their authors ship them.
task: For each of the three licence files, extract the name of its copyright holder.
files: [texts/*.txt]
max_subtasks: 3
