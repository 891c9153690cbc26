# A job for .gitlab-ci.yml, with an image that has tracer and pytest. Gates on waits need BPF, and so a privileged runner.
test:
  timeout: 40m
  script:
    - >-
      tracer run --stall 2m --timeout 30m
      -o tracer.pftrace --junit tracer.xml --markdown tracer.md
      -- pytest --junitxml=pytest.xml tests
  artifacts:
    when: always
    expire_in: 1 week
    paths: [tracer.pftrace, tracer.md]
    reports:
      junit: [tracer.xml, pytest.xml]
