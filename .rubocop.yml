# Faults only, in the grammar of Ruby 2.7, which Vagrant 2.3.0 comes with.
AllCops:
  TargetRubyVersion: 2.7
  DisabledByDefault: true
  NewCops: disable
  SuggestExtensions: false
  Include: [Vagrantfile, "provisioning/**/*.rb"]
Lint:
  Enabled: true
