name: Kraken
description: Builds a project's fuzz targets, fuzzes them with an eye on the pull request's change, and reports what it finds.

inputs:
  script:
    description: An OSS-Fuzz build script, from the top of the repository. The default is that of kraken.toml.
    default: ""
  sanitizer:
    description: The sanitizers to build with, separated by commas.
    default: address
  time:
    description: How long to fuzz.
    default: 10m
  base:
    description: The revision without the change. The default is the branch that a pull request is merged into, and otherwise none.
    default: ""
  fail-on:
    description: Which findings fail the job, `new` or `any`.
    default: new
  package:
    description: The path of a release's .deb or tarball. The default is to build the release that `uses` names, once.
    default: ""
  upload-sarif:
    description: "Whether to send the findings to code scanning, which needs the permission `security-events: write`, and in a private repository GitHub Code Security."
    default: "false"
  upload-findings:
    description: Whether to keep the report and the failing inputs as an artifact. Whoever can read the repository can download it.
    default: "false"
  cache-findings:
    description: Whether the cached work folder keeps the failing inputs. The pull request of any fork can read that cache. The default is true only in a private repository.
    default: ""

outputs:
  results:
    description: The folder that has report.html, findings.sarif, summary.md and the failing inputs.
    value: ${{ steps.report.outputs.results }}

runs:
  using: composite
  steps:
    - id: release
      name: Name the release
      shell: bash
      run: '"$GITHUB_ACTION_PATH/action/step.sh" name-release'
      env:
        INPUT_PACKAGE: ${{ inputs.package }}
    - id: installed
      uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/kraken/install
        key: kraken-install-${{ steps.release.outputs.key }}
    - name: Install Kraken
      shell: bash
      run: '"$GITHUB_ACTION_PATH/action/step.sh" install'
      env:
        INPUT_PACKAGE: ${{ inputs.package }}
    - if: steps.installed.outputs.cache-hit != 'true'
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/kraken/install
        key: kraken-install-${{ steps.release.outputs.key }}

    - id: campaign
      name: Name the campaign
      shell: bash
      run: '"$GITHUB_ACTION_PATH/action/step.sh" name-campaign'
      env:
        MATRIX: ${{ toJSON(matrix) }}
        INPUT_SCRIPT: ${{ inputs.script }}
        INPUT_SANITIZER: ${{ inputs.sanitizer }}
    - name: Build
      shell: bash
      run: '"$GITHUB_ACTION_PATH/action/step.sh" build'
      env:
        INPUT_SCRIPT: ${{ inputs.script }}
        INPUT_SANITIZER: ${{ inputs.sanitizer }}
        INPUT_BASE: ${{ inputs.base }}
    - uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/kraken/work
        key: kraken-work-${{ steps.campaign.outputs.name }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: kraken-work-${{ steps.campaign.outputs.name }}-
    - id: fuzz
      name: Fuzz
      shell: bash
      run: '"$GITHUB_ACTION_PATH/action/step.sh" fuzz'
      env:
        INPUT_TIME: ${{ inputs.time }}
        INPUT_FAIL_ON: ${{ inputs.fail-on }}

    - id: report
      name: Report
      if: ${{ !cancelled() && steps.fuzz.outcome != 'skipped' }}
      shell: bash
      run: '"$GITHUB_ACTION_PATH/action/step.sh" report'
      env:
        INPUT_CACHE_FINDINGS: ${{ inputs.cache-findings }}
        REPOSITORY_IS_PRIVATE: ${{ github.event.repository.private }}
    - if: ${{ !cancelled() && steps.report.outputs.cacheable == 'true' }}
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/kraken/work
        key: kraken-work-${{ steps.campaign.outputs.name }}-${{ github.run_id }}-${{ github.run_attempt }}
    - if: ${{ !cancelled() && steps.report.outcome == 'success' && inputs.upload-findings == 'true' }}
      uses: actions/upload-artifact@v4
      with:
        name: kraken-${{ steps.campaign.outputs.name }}-${{ github.run_attempt }}
        path: ${{ runner.temp }}/kraken/results
    - if: ${{ !cancelled() && steps.report.outcome == 'success' && inputs.upload-sarif == 'true' }}
      uses: github/codeql-action/upload-sarif@v4
      with:
        sarif_file: ${{ runner.temp }}/kraken/results/findings.sarif
