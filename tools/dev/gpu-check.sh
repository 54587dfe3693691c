# shellcheck shell=bash
# ./dev gpu-check. It needs only the wheel in dist/, and neither LLVM nor a build.

# run_gpu_job NAME TIMEOUT COMMAND...: runs the command for at most TIMEOUT seconds, and not past the
# deadline. Logs each line as it appears, and records a failure without returning one.
run_gpu_job() {
  local start=$SECONDS status=0 outcome
  local limit=$(($2 < deadline - start ? $2 : deadline - start))
  if ((limit > 0)); then
    timeout --kill-after=5 "$limit" "${@:3}" 2>&1 | sed -u "s/^/[$1] /" | tee -a "$log" || status=$?
    case $status in
      0) outcome=passed ;;
      124) outcome='timed out' ;;
      *) outcome="failed with status $status" ;;
    esac
  else
    outcome='not run, because TIME_LIMIT was reached'
  fi
  echo "== $1: $outcome ($((SECONDS - start)) s)" | tee -a "$log" "$temporary_directory/summary"
}

# The wheel contains the C header and the library.
run_cuda_example() {
  local package
  package=$("$1" -c 'import readkv; print(*readkv.__path__)') &&
    nvcc -std=c++17 -cudart none examples/cuda/graph.cpp -o "$2/graph" -I "$package/include" \
      -L "$package/lib" -Xlinker "-rpath=$package/lib" -lreadkv -lcuda &&
    "$2/graph"
}

# run_gpu_step NAME: jobs that measure no time run concurrently.
run_gpu_step() {
  local bench=("$python" -m readkv bench --device cuda --json "$results/$1.json")
  local pytest=("$python" -m pytest -q --gpu) tool pids=()
  local ragged=(test/python/test_attend.py -k 'cuda and ragged')
  case $1 in
    correctness)
      # Each selection is a job, so that pytest fails if either is empty.
      run_gpu_job "$1-rate" 90 "${pytest[@]}" "${ragged[@]}" &
      pids+=($!)
      run_gpu_job "$1-tolerance" 90 "${pytest[@]}" test/python/test_tolerance.py::test_contract -k cuda
      wait "${pids[@]}"
      ;;
    tolerance)
      run_gpu_job "$1" 150 "${bench[@]}" --activations "$CAPTURE" --dense-mib 256 1024 \
        --rates 4,4 --tolerance 0.01 0.03 --baselines sdpa xqa copy
      ;;
    headline | shapes) run_gpu_job "$1" 150 "${bench[@]}" "$1" --baselines sdpa xqa copy ;;
    latency | paper) run_gpu_job "$1" 120 "${bench[@]}" "$1" --baselines sdpa xqa ;;
    flashinfer) run_gpu_job "$1" 300 "${bench[@]}" headline --baselines flashinfer ;;
    tune) run_gpu_job "$1" 120 "${bench[@]}" tune --tokens 16384 --batch 4 ;;
    examples)
      run_gpu_job cuda-example 60 \
        bash -c "$(declare -f run_cuda_example)"'; run_cuda_example "$@"' \
        bash "$python" "$temporary_directory" &
      pids+=($!)
      run_gpu_job model 120 "$python" test/gpu/check_model.py
      wait "${pids[@]}"
      ;;
    tests)
      for tool in memcheck racecheck synccheck; do
        run_gpu_job "$tool" 90 compute-sanitizer --tool "$tool" --error-exitcode 1 \
          "${pytest[@]}" "${ragged[@]}" &
        pids+=($!)
      done
      run_gpu_job tests-gpu 240 "${pytest[@]}" -n 2 -k 'gpu and not cuda' &
      pids+=($!)
      run_gpu_job tests-cuda 240 "${pytest[@]}" -n 8 -k cuda
      wait "${pids[@]}"
      ;;
    vllm)
      if has_module vllm; then
        # Starting engines takes longer than TIME_LIMIT, so this step has its own deadline.
        deadline=$((SECONDS + 1800)) run_gpu_job "$1" 1800 "${pytest[@]}" test/vllm
      else
        echo '== vllm: not installed, so its back end was not tested' | tee -a "$log"
      fi
      ;;
  esac
}

has_module() { "$python" -c "import importlib.util as u; exit(not u.find_spec('$1'))"; }

# The most valuable steps come first, and a failure does not stop the later ones.
run_gpu_steps() (
  python=${PYTHON:-python3} results=${RESULTS:-build/gpu-check}
  log=$results/log.txt deadline=$((SECONDS + ${TIME_LIMIT:-520}))
  default_steps="correctness${CAPTURE:+ tolerance} headline examples shapes latency tests tune paper vllm"
  read -ra steps <<<"${STEPS:-$default_steps}"
  xqa_sources=() compiler_pid=
  for step in "${steps[@]}"; do
    case $step in
      headline | shapes | latency | paper) xqa_sources+=("$step") ;;
      tolerance)
        [[ -f ${CAPTURE:-} ]] || {
          echo "gpu-check: CAPTURE: expected a file for the step tolerance, got '${CAPTURE:-}'" >&2
          exit 2
        }
        xqa_sources+=("$CAPTURE")
        ;;
      correctness | examples | tests | tune | flashinfer | vllm) ;;
      *)
        echo "gpu-check: STEPS: expected any of ${default_steps/ tolerance/} tolerance flashinfer, got $step" >&2
        exit 2
        ;;
    esac
  done
  export PYTHONUNBUFFERED=1
  mkdir -p "$results"
  : >"$log"
  temporary_directory=$(mktemp -d)
  trap '[[ -z $compiler_pid ]] || kill "$compiler_pid" 2>/dev/null || true
    rm -rf "$temporary_directory"' EXIT
  touch "$temporary_directory/summary"

  # Each XQA module takes half a minute to compile, so all are built during the earlier steps.
  if ((${#xqa_sources[@]})) && has_module flashinfer; then
    timeout $((deadline - SECONDS)) nice "$python" test/gpu/compile_baselines.py "${xqa_sources[@]}" \
      > >(sed -u 's/^/[compile] /' >>"$log") 2>&1 &
    compiler_pid=$!
  fi
  for step in "${steps[@]}"; do
    run_gpu_step "$step"
  done
  { echo 'Summary:'; cat "$temporary_directory/summary"; } | tee -a "$log"
  ! grep -qv ': passed (' "$temporary_directory/summary"
)

check_gpu() {
  compgen -G 'dist/readkv-*.whl' >/dev/null || {
    echo 'gpu-check: no wheel in dist/. Run ./dev wheel on a machine with LLVM first.' >&2
    exit 1
  }
  if (($#)); then
    run_pytest_with_wheel "${PYTHON:-python3}" --gpu "$@"
  else
    run_with_wheel "${PYTHON:-python3}" run_gpu_steps
  fi
}
