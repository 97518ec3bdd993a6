# frozen_string_literal: true

require_relative "address"
require_relative "host_check"
require_relative "pack"
require_relative "settings"

module Niclab
  # A step of a Vagrant command that calls the provider's method of this name, if it has one.
  def self.step(method)
    Class.new do
      define_method(:initialize) { |app, _env| @app = app }
      define_method(:call) do |env|
        vm = env[:machine]
        provider = PROVIDERS.fetch(vm.provider_name.to_s)
        provider.public_send(method, vm, Machine.new(vm.name, Settings.current)) if provider.respond_to?(method)
        @app.call(env)
      end
    end
  end

  MakeBox = step(:make_box)
  BeforeBoot = step(:before_boot)
  AfterBoot = step(:after_boot)
  AfterDestroy = step(:after_destroy)

  # Hooks those steps into Vagrant's own. The Vagrantfile loads this plugin, so there is nothing to install.
  class Plugin < Vagrant.plugin("2")
    name "niclab"

    provisioner(:niclab_address) { Address }
    command(:pack) { Pack }

    action_hook(:niclab) do |hook|
      require "vagrant/action/builtin/handle_box"
      hook.before(Vagrant::Action::Builtin::HandleBox, MakeBox)
      hook.before(VagrantPlugins::ProviderVirtualBox::Action::Boot, BeforeBoot)
      hook.after(VagrantPlugins::ProviderVirtualBox::Action::Destroy, AfterDestroy)
      hook.after(Vagrant::Action::Builtin::WaitForCommunicator, AfterBoot)
      if Vagrant.has_plugin?("vagrant-libvirt")
        require "vagrant-libvirt/action"
        hook.before(VagrantPlugins::ProviderLibvirt::Action::StartDomain, BeforeBoot)
      end
    end
  end
end
