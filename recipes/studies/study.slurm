#!/bin/bash
# A study as a job array, from the checkout:
#   sbatch --array=0-59 recipes/studies/study.slurm recipes/studies/craftax/benchmark.toml runs/benchmark
# Number the tasks from 0, with no gaps. A requeued task, or the same command again, resumes.
#SBATCH --gpus=1
#SBATCH --cpus-per-task=4
#SBATCH --mem=32G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:TERM@120

exec .venv/bin/python -m ptq.recipes.study "$1" --out "$2" \
    --shard "$SLURM_ARRAY_TASK_ID" --num-shards "$SLURM_ARRAY_TASK_COUNT"
