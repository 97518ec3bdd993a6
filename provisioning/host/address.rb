# frozen_string_literal: true

require "net/http"
require_relative "error"

module Niclab
  # The last provisioner. It prints Jupyter's address, once that address has answered from the host.
  class Address < Vagrant.plugin("2", :provisioner)
    PATIENCE = 600 # Seconds. An emulated CPU takes a minute or more to start Jupyter.

    def provision
      port = PROVIDERS.fetch(@machine.provider_name.to_s).jupyter_port(@machine)
      raise Error, "No port of this host leads to Jupyter. Run `vagrant reload`." unless port

      token = guest("cat /etc/niclab/jupyter.env")[/JUPYTER_TOKEN=(\h+)/, 1]
      @machine.ui.detail("Waiting for JupyterLab...")
      wait(port, token)
      # `niclab submit` reads this in the guest, to say where a hand-in lies on the host.
      File.write(File.join(Settings.current.work, ".niclab-host-path"), "#{Settings.current.work}\n")
      @machine.ui.success("Your files are in #{Settings.current.work}")
      @machine.ui.success("Open JupyterLab: http://127.0.0.1:#{port}/?token=#{token}")
    end

    private

    def wait(port, token)
      deadline = Time.now + PATIENCE
      (1..).each do |attempt|
        answer = ask(port, token)
        break if answer == :ready
        raise Error, "Port #{port} of this host no longer leads to Jupyter. Run `vagrant reload`." if answer == :wrong && attempt > 10

        if Time.now > deadline || ((attempt % 10).zero? && guest("systemctl is-active niclab-jupyter").strip != "active")
          raise Error, "JupyterLab did not start. Its last messages:\n#{guest('journalctl -n 20 -o cat -u niclab-jupyter')}"
        end

        sleep 1
      end
    end

    # A forwarded port accepts even while nothing listens in the guest, and then hangs up.
    def ask(port, token)
      # No proxy: the token must not leave this host.
      Net::HTTP.start("127.0.0.1", port, nil, open_timeout: 5, read_timeout: 10) do |http|
        http.get("/api/status", "Authorization" => "token #{token}").is_a?(Net::HTTPOK) ? :ready : :wrong
      end
    rescue Errno::ECONNREFUSED, Net::HTTPBadResponse
      :wrong
    rescue SystemCallError, IOError, Timeout::Error
      :starting
    end

    def guest(command)
      output = +""
      @machine.communicate.sudo(command, error_check: false) { |stream, text| output << text if stream == :stdout }
      output
    end
  end
end
