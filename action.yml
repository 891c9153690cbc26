name: tracer
description: Run a command under tracer, so that a hang fails at once with its cause, its test and a trace
inputs:
  run:
    description: The command, as a bash script
    required: true
  stall:
    description: End the command once no thread has made progress for this time. Empty turns that off
    default: 5m
  timeout:
    description: End the command if it still runs after this time
    default: ""
  args:
    description: More flags for `tracer run`, such as gates, separated by spaces or line breaks
    default: ""
  tracer:
    description: The tracer to use. By default it is the one on PATH, or else is built from this action's source
    default: ""
  artifact:
    description: The name under which the trace and the reports of a failed run are uploaded. Empty uploads nothing
    default: tracer-${{ github.job }}-${{ strategy.job-index }}
outputs:
  status:
    description: The exit status of `tracer run`
    value: ${{ steps.run.outputs.status }}
  folder:
    description: The folder with trace.pftrace, report.json and junit.xml
    value: ${{ steps.run.outputs.folder }}
runs:
  using: composite
  steps:
    - id: run
      shell: bash
      # With exec, the signal that cancels a job reaches the script.
      run: exec bash "$GITHUB_ACTION_PATH/action/run.sh"
      env:
        TRACER_ACTION_RUN: ${{ inputs.run }}
        TRACER_ACTION_STALL: ${{ inputs.stall }}
        TRACER_ACTION_TIMEOUT: ${{ inputs.timeout }}
        TRACER_ACTION_ARGS: ${{ inputs.args }}
        TRACER_ACTION_BINARY: ${{ inputs.tracer }}
    - if: ${{ always() && inputs.artifact != '' && steps.run.outputs.folder != '' && steps.run.outputs.status != '0' }}
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}
        path: ${{ steps.run.outputs.folder }}
